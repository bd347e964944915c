package batch_test

import (
	"errors"
	"os"
	"slices"
	"testing"

	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/testenv"
)

func TestAddingAGoodCopyHeals(t *testing.T) {
	const inHeader, inData = -10, 30
	base, delta, chosen := ChunkOf("base"), ChunkOf("tuned"), testenv.OneIn(7)
	for _, c := range []struct {
		name    string
		injure  func(World)
		damaged []string
		cure    string
	}{
		{"base", func(w World) { w.Scratch(base, inData) }, []string{"a", "b"}, "add base a"},
		{"base's header", func(w World) { w.Scratch(base, inHeader) }, []string{"a", "b"}, "add base a"},
		{"base, through its delta", func(w World) { w.Scratch(base, inData); w.Run("rm a") }, []string{"b"}, "add tuned b"},
		{"delta", func(w World) { w.Scratch(delta, inData) }, []string{"b"}, "add tuned b"},
		{"delta's header", func(w World) { w.Scratch(delta, inHeader) }, []string{"b"}, "add tuned b"},
		{"layout", func(w World) { w.Scratch(object.LayoutKey(w.History("a").Current().Layout), inData) }, []string{"a"}, "add base a"},
		{"snapshot", func(w World) { w.Scratch(object.SnapshotKey(w.History("b").Current().Snapshot), inData) }, []string{"b"}, "add tuned b"},
		{"cut pack", func(w World) { Injury{File: w.Find(base).Pack.Path(), Offset: 5000, Mask: 0}.Inflict(w) }, []string{"a", "b"}, "add base a"},
		{"missing pack", func(w World) { NoError(w.T, os.Remove(w.Path(w.Find(base).Pack.Path()))) }, []string{"a", "b"}, "add base a"},
	} {
		for _, between := range [][]string{nil, {"reindex"}} {
			if !chosen() {
				continue
			}
			t.Run(c.name, func(t *testing.T) {
				w := NewWorld(t, "add base a", "add tuned b").DropParity()
				c.injure(w)
				want := "a=base b=tuned"
				if c.name == "base, through its delta" {
					want = "b=tuned"
				}
				damage, err := w.Verify()
				var names []string
				for _, d := range damage {
					names = append(names, d.Model[:1])
				}
				if !slices.Equal(slices.Compact(names), c.damaged) || err != nil {
					t.Fatalf("verify finds %v (error: %v), want damage in %q", damage, err, c.damaged)
				}
				w.Run(append(between, c.cure)...)
				w.Expect("after the cure", want)
				for _, script := range [][]string{{"reindex", "gc"}, {"gc", "reindex"}} {
					later, want := w.Copy(), want
					for _, command := range script {
						later.Run(command)
						// The version that the first reindex skipped is whole again.
						if c.name == "missing pack" && between != nil && command == "reindex" {
							want = "a=base,base b=tuned"
						}
						later.Expect("after "+command, want)
					}
					NoError(t, os.Remove(later.Path(tables.File)))
					later.Run("reindex")
					later.Expect("with a new index", want)
				}
			})
		}
	}
}

// stage fills a batch, and returns what commits it.
func stage(w World, prefix string, labels ...string) (commit func()) {
	r, err := repo.Open(w.Dir, nil)
	NoError(w.T, err)
	b, err := batch.Begin(r)
	NoError(w.T, err)
	edit := w.PutModels(b, prefix, labels...)
	return func() {
		defer r.Close()
		defer b.Close()
		NoError(w.T, b.CommitItems(func() (batch.Edit, error) { return edit, nil }))
	}
}

func TestBatchesWithOppositeBases(t *testing.T) {
	w := NewWorld(t)
	first, second := stage(w, "1", "base", "tuned"), stage(w, "2", "tuned", "base")
	first()
	second()
	deltas := 0
	for _, contents := range w.Packs() {
		for _, entry := range contents.Entries {
			if entry.Location.IsDelta() {
				deltas++
			}
		}
	}
	if deltas != 2 {
		t.Fatalf("the batches wrote %d deltas, want one each way", deltas)
	}
	const want = "@1base=base @1tuned=tuned @2base=base @2tuned=tuned"
	w.Expect("at first", want)
	for _, command := range []string{"reindex", "gc", "reindex"} {
		w.Run(command)
		w.Expect("after "+command, want)
	}
}

func TestReindexPrefersTheSoundOfTwoCopies(t *testing.T) {
	w := NewWorld(t)
	first, second := stage(w, "1", "base"), stage(w, "2", "base")
	first()
	second()
	w.DropParity().Scratch(ChunkOf("base"), 30)
	if _, err := w.Contents(); !errors.Is(err, chunks.ErrDamaged) {
		t.Fatalf("a read of the damaged copy gives %v", err)
	}
	for _, collectFirst := range []bool{false, true} {
		later := w.Copy()
		if collectFirst {
			_ = later.Try(nil, "gc") // it may refuse
		}
		later.Run("reindex", "gc")
		later.Expect("after reindex and gc", "@1base=base @2base=base")
	}
}

func TestAddingAGoodCopyMendsWhatParityCovers(t *testing.T) {
	w := NewWorld(t, "add base a", "add tuned b")
	sound := w.FilesOfPacks()
	w.Scratch(ChunkOf("base"), 30)
	w.Run("add tuned b")
	if w.Expect("after the add", "a=base b=tuned"); w.FilesOfPacks() != sound {
		t.Error("the packs are not as they were before the damage")
	}
}
