package faulttest

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"
	"testing"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/testenv"
)

func TestPowerLossAtEveryOperation(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			w := NewWorld(t, s.setup...)
			medium, scratch := NewMedium(w), w.Copy()
			var mu sync.Mutex
			images := map[string]Image{}
			NoError(t, w.Try(func(op disk.Op) error {
				mu.Lock()
				defer mu.Unlock()
				for _, image := range medium.Images() {
					images[image.String()] = image
				}
				return medium.Observe(op)
			}, s.command))
			for _, image := range medium.Images() {
				image.Restore(scratch).Expect(fmt.Sprint("a cut after the command left", image), s.after)
			}
			isChosen := testenv.OneIn(6)
			for _, listing := range slices.Sorted(maps.Keys(images)) {
				if !isChosen() {
					continue
				}
				images[listing].Restore(scratch).ExpectReadable("a cut left"+listing, s.before, s.after)
				s.finish(scratch, nil)
				scratch.Run("gc")
				scratch.Expect("after a second try and gc, where a cut left"+listing, s.after)
				if left, err := os.ReadDir(scratch.Path("tmp")); err != nil || slices.ContainsFunc(left, os.DirEntry.IsDir) {
					t.Fatalf("gc left %v behind (error: %v), where a cut left%s", left, err, listing)
				}
			}
			t.Logf("%d states", len(images))
		})
	}
}

// killBeforeSync runs a command until it has renamed a file into dir.
func (m *Medium) killBeforeSync(dir, command string) {
	renamed := false
	if m.w.Try(func(op disk.Op) error {
		if renamed {
			return syscall.EIO
		}
		renamed = op.Verb == disk.Rename && path.Dir(op.To) == dir
		return m.Observe(op)
	}, command) == nil {
		m.w.T.Fatalf("%q was not stopped", command)
	}
}

// An add may come to rely on the pack of a killed one, which nobody has synced.
func TestPowerLossAfterAdoptingAPack(t *testing.T) {
	w := NewWorld(t, "add other a")
	medium := NewMedium(w)
	medium.killBeforeSync(pack.Dir, "add base b")
	NoError(t, w.Try(medium.Observe, "reindex"), w.Try(medium.Observe, "add base b"))
	medium.Images()[0].Restore(w.Copy()).Expect("after the cut", "a=other b=base")
}

func TestPowerLossAfterReadingAnUnsyncedRecord(t *testing.T) {
	w := NewWorld(t, "add other a")
	medium := NewMedium(w)
	medium.killBeforeSync(journal.Dir, "tag a b")
	NoError(t, w.With(medium.Observe, func(r *repo.Repo) error { _, err := r.Latest.History("b"); return err }))
	medium.Images()[0].Restore(w.Copy()).Expect("after the cut", "a=other b=other")
}

// The first sync fails, so gc learns of the removal from an index in memory.
func TestPowerLossAfterCollectingAnUnsyncedRemoval(t *testing.T) {
	w := NewWorld(t, "add other a")
	medium, syncs, scratch := NewMedium(w), 0, w.Copy()
	medium.killBeforeSync(journal.Dir, "rm a")
	NoError(t, w.Try(func(op disk.Op) error {
		if op == (disk.Op{Verb: disk.Sync, Path: journal.Dir}) {
			for _, image := range medium.Images() {
				image.Restore(scratch).Expect(fmt.Sprint("a cut left", image), "a=other", "")
			}
			if syncs++; syncs == 1 {
				return syscall.EIO
			}
		}
		return medium.Observe(op)
	}, "gc"))
}
