package remote_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/journal"
	. "tensorfs/store/internal/testutil/modeltest"
)

// failAfter lets n requests for objects under prefix pass, and refuses the rest for good.
func (p *place) failAfter(n int64, verb, prefix string) {
	var count atomic.Int64
	p.intercept(func(v, name string) error {
		if v == verb && strings.HasPrefix(name, prefix) && count.Add(1) > n {
			return fs.ErrPermission
		}
		return nil
	})
}

func noise(size int) Files {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return Files{"noise": data}
}

func TestPushStoppedAtEachWrite(t *testing.T) {
	a, x := newMachine(t), Weights("w", 1, mebibyte/4)
	a.add("old", model(x))
	a.add("new", model(x.Tuned(1), Weights("v", 2, 1000)))
	a.set("c", "k", "item")
	for writes, stopped := int64(0), true; stopped; writes++ {
		at := newPlace(t)
		a.push(at, "old")
		at.failAfter(writes, "write", "")
		_, err := a.tryPush(at)
		stopped = err != nil
		b := restored(t, at)
		b.wantFiles("old", model(x))
		want(t, "whether the new name shows", strings.Contains(b.histories(), "new"), !stopped)
		at.intercept(nil)
		a.push(at)
		b.pull(at)
		b.wantSound()
		b.wantItem("c", "k", "item")
		want(t, "histories", b.histories(), a.histories())
	}
}

func TestTransfersResume(t *testing.T) {
	const size = 36 * mebibyte
	a, b, at, files := newMachine(t), newMachine(t), newPlace(t), noise(size)
	a.add("m", files)
	at.failAfter(1, "write", wire.Tables)
	wantText(t, textOf(a.tryPush(at)), "permission denied")
	at.intercept(nil)
	if sent := a.push(at).Bytes; sent > size-15*mebibyte {
		t.Errorf("the second push sent %d bytes", sent)
	}

	at.failAfter(5, "read", wire.Packs) // the layout, the spans and three runs of chunks
	wantText(t, textOf(b.tryPull(at)), "permission denied")
	want(t, "names after a failed pull", b.histories(), "")
	at.intercept(nil)
	at.reads.Store(0)
	if fetched := b.pull(at).Bytes; fetched > size-5*mebibyte || at.reads.Load() > 8 {
		t.Errorf("the second pull fetched %d bytes in %d requests", fetched, at.reads.Load())
	}
	b.wantFiles("m", files)
}

func TestAKilledPullResumes(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		const size = 20 * mebibyte
		a, b, killed, at, files := newMachine(t), newMachine(t), newMachine(t), newPlace(t), noise(size)
		a.add("m", files)
		a.push(at)
		var reads atomic.Int64
		at.intercept(func(verb, name string) error {
			if verb == "read" && strings.HasPrefix(name, wire.Packs) { // the outline and two runs come at once
				time.Sleep(time.Duration(reads.Add(1)-4) * 3 * time.Second)
			}
			return nil
		})
		var pulling sync.WaitGroup
		pulling.Go(func() { must(b.tryPull(at)) })
		time.Sleep(4 * time.Second)
		check(t, os.CopyFS(killed.Dir(), os.DirFS(b.Dir()))) // what a kill would leave
		pulling.Wait()
		want(t, "names", killed.histories(), "")
		if fetched := killed.pull(at).Bytes; fetched > size-4*mebibyte {
			t.Errorf("the second pull fetched %d bytes", fetched)
		}
		killed.wantFiles("m", files)
	})
}

func TestRequestsAreRetried(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newPlace(t)
		a.add("m", note("text"))
		var mu sync.Mutex
		tries := map[string]int{}
		at.intercept(func(verb, name string) error {
			mu.Lock()
			defer mu.Unlock()
			if tries[verb+name]++; tries[verb+name]%4 != 0 {
				return errors.New("a hiccup")
			}
			return nil
		})
		a.push(at)
		restored(t, at).wantFiles("m", note("text"))
		at.intercept(func(string, string) error { return errors.New("an outage") })
		wantText(t, textOf(a.tryPull(at)), at.String()+": an outage")
	})
}

func TestSlowRequestsAreRetriedToo(t *testing.T) {
	inFakeTime(t, func(t *testing.T) {
		a, at := newMachine(t), newPlace(t)
		a.add("m", note("text"))
		var mu sync.Mutex
		tries := map[string]int{}
		at.intercept(func(verb, name string) error {
			time.Sleep(10 * time.Minute)
			mu.Lock()
			defer mu.Unlock()
			if tries[verb+name]++; tries[verb+name]%2 != 0 {
				return errors.New("a hiccup")
			}
			return nil
		})
		a.push(at)
		restored(t, at).wantFiles("m", note("text"))
	})
}

func TestDamagedRemote(t *testing.T) {
	a, x := newMachine(t), Weights("w", 1, mebibyte/8)
	a.add("base", model(x))
	a.add("tuned", model(x.Tuned(1)))
	harms := map[string]func(path string){
		"scratched": func(path string) { scratch(t, path) },
		"cut":       func(path string) { check(t, os.Truncate(path, sizeOf(path)/2)) },
		"missing":   func(path string) { check(t, os.Remove(path)) },
	}
	for how, harm := range harms {
		for _, objects := range []string{"packs/*", "tables/*", "records/*/*"} {
			t.Run(how+" "+objects, func(t *testing.T) {
				a, b, at := machine{a.Store, t}, newMachine(t), newPlace(t)
				a.push(at)
				victim := largest(glob(at.dir, objects))
				harm(victim)
				if _, err := newMachine(t).attach(at, store.AttachOptions{}).read("tuned"); err == nil {
					t.Error("a lazy read saw nothing wrong")
				}
				// Nothing can tell a missing record from one that was never written.
				if result := must(b.tryPull(at)); len(result.Problems) == 0 && (how != "missing" || objects != "records/*/*") {
					t.Error("pull saw nothing wrong")
				}
				want(t, "names", b.histories(), "")

				check(t, os.RemoveAll(victim))
				a.push(at)
				b.pull(at)
				b.wantSound()
				b.wantFiles("tuned", model(x.Tuned(1)))
			})
		}
	}
}

func TestADeltaThatHasLostItsBaseGivesWay(t *testing.T) {
	x := Weights("w", 1, mebibyte/16)
	a, b := newMachine(t), newMachine(t)
	for i, m := range []machine{a, b} {
		m.add("base", model(x.Tuned(uint64(i))))
		m.add("m", model(x))
	}
	for range 6 { // packs have random names, and are read in their order
		at := newPlace(t)
		a.push(at, "base")
		base := largest(glob(at.dir, "packs/*"))
		a.push(at, "m")
		check(t, os.Remove(base))
		b.push(at, "m")
		c := newMachine(t)
		c.pull(at, "m")
		c.wantFiles("m", model(x))
	}
}

func TestLocalDamageIsNotPushedAndPullHealsIt(t *testing.T) {
	a, good, other, x := newMachine(t), newPlace(t), newPlace(t), Weights("w", 1, mebibyte/4)
	a.add("base", model(x))
	a.add("tuned", model(x.Tuned(1)))
	a.add("whole", note("text"))
	a.push(good)
	a.damageBeyondParity()

	wantText(t, strings.Join(must(a.tryPush(other)).Problems, "\n"), "base@", "tuned@", "was not pushed")
	want(t, "what was pushed", restored(t, other).histories(), "whole@"+a.current("whole").Short())

	want(t, "changes", len(a.pull(good, "tuned").Changed), 0)
	a.wantFiles("tuned", model(x.Tuned(1)))
	a.wantFiles("base", model(x))
	for _, pack := range glob(a.Dir(), "packs/*") {
		check(t, os.Remove(pack))
	}
	a.pull(good, "tuned", "base", "whole")
	a.wantSound()
}

func TestWipedRemote(t *testing.T) {
	a, b, at := newMachine(t), newMachine(t), newPlace(t)
	a.add("first", note("1"))
	a.add("second", note("2"))
	a.push(at)
	b.pull(at, "first")
	check(t, os.RemoveAll(at.dir))
	wantText(t, textOf(b.tryPull(at)), "holds no tensorfs remote")
	want(t, "versions sent again", a.push(at, "second").Versions, 1)
	b.pull(at)
	b.wantFiles("second", note("2"))
	want(t, "versions that only we have", b.push(at).Versions, 1)
	want(t, "histories", restored(t, at).histories(), a.histories())
}

func TestTheRemoteIndexIsDisposable(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	a.add("m", note("text"))
	a.push(at)
	a.pull(at)
	index := glob(a.Dir(), "remotes/*/mirror-*.db")[0]
	for _, harm := range []func() error{
		func() error { return os.Truncate(index, 5000) },
		func() error { return os.Truncate(index, 0) },
		func() error { return os.RemoveAll(filepath.Join(a.Dir(), "remotes")) },
	} {
		check(t, harm())
		want(t, "bytes sent", a.push(at).Bytes, 0)
	}
}

func TestRemoteNamesCannotEscape(t *testing.T) {
	a, at := newMachine(t), newPlace(t)
	a.add("good", note("text"))
	a.push(at)
	real := must(a.Resolve("good"))
	version := journal.Version{Counter: 1, Snapshot: real.Snapshot, Layout: real.Layout}
	badRef, badCommit, otherSnapshot := version, version, version
	badRef.Refs, badCommit.Commit, otherSnapshot.Snapshot = []string{"../../x"}, "../x", store.ID{1}
	forged := []wire.Name{{Name: "ref", Versions: []journal.Version{badRef}}, {Name: "commit", Versions: []journal.Version{badCommit}},
		{Name: "snapshot", Versions: []journal.Version{otherSnapshot}}}
	for _, name := range []string{"../x", "/x", "a/../../x", "", ".", "a@b", "a\x00", strings.Repeat("x", 40000)} {
		forged = append(forged, wire.Name{Name: name, Versions: []journal.Version{version}})
	}
	for _, name := range forged {
		object, data, err := (&wire.Record{Names: []wire.Name{name}}).Encode()
		check(t, errors.Join(err, at.Write(t.Context(), object, data)))
	}
	b := newMachine(t)
	want(t, "problems", len(must(b.tryPull(at)).Problems), len(forged))
	want(t, "names", b.histories(), a.histories())
	want(t, "files beside the store", fmt.Sprint(glob(b.Dir(), "../*")), fmt.Sprint([]string{b.Dir()}))
}
