package batch_test

import (
	"errors"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
)

func TestBatchAfterFailure(t *testing.T) {
	w := NewWorld(t, "item cache k")
	failing := false
	NoError(t, w.With(func(op disk.Op) error {
		if failing && op.Verb == disk.Open && strings.HasPrefix(op.Path, pack.Dir) {
			return syscall.EIO
		}
		return nil
	}, func(r *repo.Repo) error {
		b, err := batch.Begin(r)
		NoError(t, err)
		defer b.Close()
		for _, failing = range []bool{true, false} {
			if _, err := add.Plain(t.Context(), r, b, filepath.Join(w.Sources, "cache"), nil); !errors.Is(err, syscall.EIO) {
				t.Errorf("AddTree gives %v, although a chunk was neither found nor written", err)
			}
		}
		return nil
	}))
}

// A batch commits its packs without a name when it has seen maxClaims objects.
func TestBatchThatCommitsHalfway(t *testing.T) {
	start := NewWorld(t, "add other a")
	w, scratch := start.Copy(), start.Copy()
	for left := 1; left <= 9; left += 2 {
		medium := NewMedium(start.CopyTo(w.Dir))
		NoError(t, w.With(medium.Observe, func(r *repo.Repo) error {
			b, err := batch.Begin(r)
			NoError(t, err)
			defer b.Close()
			b.ClaimAllBut(left)
			edit := w.PutModels(b, "", "base", "tuned")
			if state, err := r.Refresh(); state.Applied != 2 {
				t.Fatalf("the batch has brought the store to revision %d, want 2 (error: %v)", state.Applied, err)
			}
			medium.Images()[0].Restore(scratch).Expect("after a cut in the middle", "a=other")
			if scratch.Run("gc"); scratch.PackBytes() != start.PackBytes() {
				t.Errorf("gc leaves %d bytes of an abandoned batch", scratch.PackBytes()-start.PackBytes())
			}
			return b.CommitItems(func() (batch.Edit, error) { return edit, nil })
		}))
		medium.Images()[0].Restore(scratch).Run("gc", "reindex")
		scratch.Expect("after the commit, a cut, gc and reindex", "a=other @base=base @tuned=tuned")
	}
}
