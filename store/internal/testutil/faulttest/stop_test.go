package faulttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// outcomes gives what each command makes of Mixed.
var outcomes = map[string]string{
	"add other z":  "a=half,tuned z=other @k=cache",
	"add base z":   "a=half,tuned z=base @k=cache",
	"item other l": "a=half,tuned @k=cache @l=other",
	"tag a z":      "a=half,tuned z=tuned @k=cache",
	"rm a":         "@k=cache",
	"gc":           MixedContents,
	"reindex":      MixedContents,
	"compact":      MixedContents,
}

// stopping is a hook that keeps a command, with all its locks, before each change to the disk while meanwhile runs.
func stopping(meanwhile func(disk.Op)) disk.Hook {
	var mu sync.Mutex
	return func(op disk.Op) error {
		mu.Lock()
		defer mu.Unlock()
		if !slices.Contains([]disk.Verb{disk.Open, disk.Read, disk.Stat, disk.List}, op.Verb) {
			meanwhile(op)
		}
		return nil
	}
}

// readTensors opens each span of a name's current version by its ID, as objects/ in a mount does.
func readTensors(r *repo.Repo, name string) error {
	own := names.Local(r)
	tree, err := own.ResolveTree(name)
	if err != nil {
		return err
	}
	for _, tensor := range tree.Tensors() {
		file, err := own.OpenObject(*tensor.ID)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, io.NewSectionReader(file, 0, file.Size()))
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// A lookup that waited for the stopped command would hang this test.
func TestStoppedCommandHoldsUpNoReader(t *testing.T) {
	t.Parallel()
	start := NewWorld(t, append(Mixed, "churn 25")...)
	for command, after := range outcomes {
		w := start.Copy()
		mount, err := repo.Open(w.Dir, nil)
		NoError(t, err)
		stops := 0
		NoError(t, w.Try(stopping(func(op disk.Op) {
			stops++
			if got, err := w.Contents(); err != nil || got != MixedContents && got != after {
				t.Errorf("%s stopped before %v: the store holds %q (error: %v)", command, op, got, err)
			}
			if err := readTensors(mount, "a"); err != nil && command != "rm a" {
				t.Errorf("%s stopped before %v: %v", command, op, err)
			}
			mount.SetMemo(object.ID{1}, []byte("memo"))
		}), command))
		mount.Close()
		if w.Expect(command, after); stops == 0 {
			t.Errorf("%s was never stopped", command)
		}
	}
}

// The record's writer has died, or the index is gone, and whoever has the lock now is stopped.
func TestReaderCatchesUpWithoutTheLocks(t *testing.T) {
	t.Parallel()
	start := NewWorld(t, Mixed...)
	behind, err := os.ReadFile(start.Path(tables.File))
	NoError(t, err)
	start.Run("add other z")
	locks := map[string]func(World) (func(), error){
		"commit": func(w World) (func(), error) { return lock.Acquire(w.Path("lock"), 1, lock.Exclusive) },
		"index":  func(w World) (func(), error) { return lock.Flock(t.Context(), w.Dir) },
	}
	for name, take := range locks {
		for _, missing := range []bool{false, true} {
			w := start.Copy()
			if NoError(t, os.WriteFile(w.Path(tables.File), behind, 0o600)); missing {
				w.Remove(tables.File)
			}
			unlock, err := take(w)
			NoError(t, err)
			when := fmt.Sprintf("%s lock held, index missing: %v", name, missing)
			w.Expect(when, outcomes["add other z"])
			unlock()
			w.Run("rm z", "gc")
			w.Expect(when+", and unlocked", MixedContents)
		}
	}
}

func TestRemovedVersionDuringGC(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, "add base open", "add other closed")
	open, closed := w.History("open").Current().Layout, w.History("closed").Current().Layout
	NoError(t, w.With(nil, func(mount *repo.Repo) error {
		unpin, err := mount.Pin(object.LayoutKey(open))
		NoError(t, err)
		defer unpin()
		w.Run("rm open", "rm closed")
		return w.Try(stopping(func(op disk.Op) {
			if op.Verb != disk.Remove || !strings.HasPrefix(op.Path, "packs/") {
				return
			}
			if _, err := LabelOf(t, mount, open); err != nil {
				t.Errorf("a version with an open file: %v", err)
			}
			if _, err := mount.Pin(object.LayoutKey(closed)); !errors.Is(err, chunks.ErrNotFound) {
				t.Errorf("a pin on a version that gc is about to take gives %v", err)
			}
		}), "gc")
	}))
}

// Before each step of a command the lock file goes, and rivals do whatever they can without waiting.
func TestRemovedLockFileLosesNothing(t *testing.T) {
	t.Parallel()
	start := NewWorld(t, append(Mixed, "churn 25")...)
	noWait, cancel := context.WithCancel(t.Context())
	cancel()
	for command, after := range outcomes {
		w := start.Copy()
		var acknowledged []string
		NoError(t, w.Try(stopping(func(op disk.Op) {
			w.Remove("lock")
			_ = w.With(nil, func(r *repo.Repo) error {
				r = r.Until(noWait)
				if _, err := gc.Run(t.Context(), r, gc.Options{}); err != nil && !errors.Is(err, context.Canceled) {
					t.Errorf("gc beside %s, before %v: %v", command, op, err)
				}
				key := fmt.Sprint(len(acknowledged))
				if r.Commit(func(record *journal.Record) error {
					record.Items = []journal.Item{{Kind: "rival", Key: key}}
					return nil
				}) == nil {
					acknowledged = append(acknowledged, key)
				}
				return nil
			})
		}), command))
		w.Remove(tables.File) // the journal must have it all
		w.Expect(command, after)
		NoError(t, w.With(nil, func(r *repo.Repo) error {
			for _, key := range acknowledged {
				if item, err := r.Latest.Item("rival", key); item.Kind == "" {
					t.Errorf("beside %s, commit %s of a rival is lost (error: %v)", command, key, err)
				}
			}
			return nil
		}))
	}
}

func TestLeaseOutlastsTheLockFile(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, "add base a")
	layout := w.History("a").Current().Layout
	NoError(t, w.With(nil, func(mount *repo.Repo) error {
		unpin, err := mount.Pin(object.LayoutKey(layout))
		NoError(t, err)
		defer unpin()
		w.Remove("lock")
		w.Run("rm a", "gc")
		_, err = LabelOf(t, mount, layout)
		return err
	}))
}
