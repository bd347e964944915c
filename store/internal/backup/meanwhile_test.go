package backup_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/backup/upkeep"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// duringEachRequest runs a command on twins of start, with other in the middle of one request after another.
func duringEachRequest(start world, command string, widest int, other func(world) error, check func(w world, when string, err error)) {
	stride, runs := strides(1, widest), 0
	for n := stride(); ; n += stride() {
		w, ended := start.twin(), make(chan error, 1)
		f := &fault{mishap: delayed, n: n, meanwhile: func() { ended <- other(w) }}
		w.site.befall(f)
		err := w.try(nil, command)
		if !w.site.befall(nil) {
			w.discard()
			w.T.Logf("%d runs", runs)
			return
		}
		noError(w.T, <-ended)
		check(w, fmt.Sprintf("%v, and %s gave %v", f, command, err), err)
		w.discard()
		runs++
	}
}

func (w world) tryAll(script ...string) error {
	for _, command := range script {
		if err := w.try(nil, command); err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
	}
	return nil
}

func TestGCDuringARound(t *testing.T) {
	t.Parallel()
	// More packs than a round works on at once, so that gc takes some that it has not opened yet.
	start := newWorld(t, "add one a", "set", "add base b", "add half c", "add two d")
	for i := range 26 {
		storetest.Add(t, start.open(), "e", storetest.Text(fmt.Sprint(i)))
	}
	start.run("rm e")
	duringEachRequest(start, "evict", 60, func(w world) error { return w.tryAll("rm b", "rm d", "gc") }, func(w world, when string, err error) {
		noError(t, err)
		w.recovers(when, "a=one b=base c=half d=two", "a=one c=half")
		w.run("backup", "wait 200h", "backup")
		w.isSound(when, "a=one c=half")
		w.Expect(when, "a=one c=half")
	})
}

func TestGCAndEvictingDuringARead(t *testing.T) {
	t.Parallel()
	start := newWorld(t, "add base a", "add tuned b", "set", "evict")
	duringEachRequest(start, "read b", 1, func(w world) error { return w.tryAll("fetch", "rm a", "gc", "backup") }, func(w world, when string, err error) {
		noError(t, err)
		w.run("gc", "backup", "wait 200h", "backup")
		w.isSound(when, "b=tuned")
		w.Expect(when, "b=tuned")
	})
}

func TestPinDuringARound(t *testing.T) {
	t.Parallel()
	start := newWorld(t, "add one a", "add two b", "set")
	noError(t, start.open().SetMaxLocal(1))
	duringEachRequest(start, "backup", 3, func(w world) error { return w.try(nil, "pin a") }, func(w world, _ string, err error) {
		noError(t, err)
		w.wantEvicted("two")
	})
}

func TestTakeoverDuringARound(t *testing.T) {
	t.Parallel()
	start := newWorld(t, "add one a", "add two b", "set", "wait 1h", "rm b", "gc", "backup", "add three c")
	var heir world
	duringEachRequest(start, "evict", 8, func(w world) error {
		heir = w.elsewhere()
		return heir.tryAll("recover", "add small d", "takeover")
	}, func(old world, when string, err error) {
		if err != nil && !errors.Is(err, upkeep.ErrNotOwner) {
			t.Fatal(when)
		}
		contents := storetest.Must(heir.Contents())
		heir.isSound(when, contents)
		old.run("wait 100h")
		heir.run("backup")
		old.run("stop")
		heir.run("wait 200h", "backup")
		heir.isSound(when+"; then a week", contents)
		old.site.goAway()
		old.Expect(when, "a=one c=three")
	})
}

func TestUnmountDuringARound(t *testing.T) {
	t.Parallel()
	stride := strides(1, 60)
	for n, struck := stride(), true; struck; n += stride() {
		w, dir := newWorldOnDisk(t, "add one a", "set", "add two b")
		unmount := sync.OnceValue(func() error { return errors.Join(os.Rename(dir, dir+".away"), os.Mkdir(dir, 0o700)) })
		var count atomic.Int64
		err := w.try(func(disk.Op) error {
			if count.Add(1) >= int64(n) {
				return unmount()
			}
			return nil
		}, "evict")
		when := fmt.Sprintf("it went at operation %d, and the round gave %v", n, err)
		noError(t, unmount())
		if written := storetest.Must(os.ReadDir(dir)); len(written) > 0 || err != nil && !errors.Is(err, store.ErrUnreachable) {
			t.Fatalf("%s; beneath it lies %v", when, written)
		}
		noError(t, os.Remove(dir), os.Rename(dir+".away", dir))
		w.run("backup")
		w.isSound(when, "a=one b=two")
		w.Expect(when, "a=one b=two")
		struck = count.Load() >= int64(n)
	}
}

func TestATenderKeepsTheBackupCurrentWithinAMinute(t *testing.T) {
	testenv.InFakeTime(t, func(t *testing.T) {
		w, dir := newWorldOnDisk(t, "add one a", "set")
		var log bytes.Buffer
		ctx, stop := context.WithCancel(t.Context())
		ended, s := make(chan error), w.open()
		go func() { ended <- s.TendBackup(ctx, slog.New(slog.NewTextHandler(&log, nil)), nil) }()
		aMinuteLater := func() upkeep.Status {
			time.Sleep(time.Minute)
			synctest.Wait()
			return storetest.Must(w.status(false))
		}
		aMinuteLater()
		w.run("add two b")
		if status := aMinuteLater(); !status.Current {
			t.Errorf("after a change the status is %+v", status)
		}
		noError(t, os.Rename(dir, dir+".away"))
		w.run("add three c")
		time.Sleep(time.Hour)
		if status := aMinuteLater(); status.Current || !strings.Contains(status.Problem, "mounted?") {
			t.Errorf("without the disk the status is %+v", status)
		}
		noError(t, os.Rename(dir+".away", dir))
		if status := aMinuteLater(); !status.Current || status.Problem != "" {
			t.Errorf("with it again the status is %+v", status)
		}
		stop()
		if err := <-ended; !errors.Is(err, context.Canceled) || strings.Count(log.String(), "mounted?") != 1 || !strings.Contains(log.String(), "current again") {
			t.Errorf("it ends with %v, and has logged\n%s", err, &log)
		}
		w.recovers("in the end", "a=one b=two c=three")
	})
}
