package derive_test

import (
	"slices"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/maintain/derive"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

func layoutOf(s *store.Store, name string) object.Key {
	return object.LayoutKey(Must(s.Resolve(name)).Layout)
}

// written returns a round that has found work among some models, and its batch.
func written(t *testing.T, s *store.Store, names ...string) (*derive.Round, *batch.Batch) {
	r, copies := Must(repo.Open(s.Dir(), nil)), new(derive.Copies)
	t.Cleanup(r.Close)
	b := Must(batch.Begin(r))
	round := &derive.Round{Repo: r, Live: r.NewWalk(), Budget: 1 << 30}
	round.Live.OnLayout = copies.Note
	for _, name := range names {
		Check(t, round.Live.Visit(layoutOf(s, name)))
	}
	if Check(t, round.Write(t.Context(), b, copies)); round.Count() == 0 {
		t.Fatal("the round has written nothing")
	}
	return round, b
}

func TestACopyThatBecameABaseMeanwhileStays(t *testing.T) {
	w := modeltest.Matrix("w", 1, 128, 512)
	s, all := OpenStore(t), modeltest.Copies(w)
	Add(t, s, "q8", all["q8"])
	Add(t, s, "source", all["source"])
	round, b := written(t, s, "q8", "source")
	defer b.Close()
	if !Must(round.MayCommit()) {
		t.Fatal("nothing is in the way yet")
	}
	Must(s.Add(t.Context(), modeltest.Copies(w.Stepped(1))["q8"].Write(t), store.AddOptions{Name: "tuned", Base: "q8"}))
	if Must(round.Repo.Refresh()); Must(round.MayCommit()) {
		t.Error("the new copy is too deep for the delta on it")
	}
}

// The index has one row for a base and its delta, however many copies of the delta have that base.
func TestADeltaOutlastsItsSpareCopy(t *testing.T) {
	base := modeltest.Matrix("w", 1, 1792, 1024)
	tuned := base
	tuned.Data = slices.Concat(base.Data[:4<<20], modeltest.Matrix("w", 2, 768, 1024).Data)
	asGGUF := func(t modeltest.Tensor) modeltest.Files { return modeltest.Files{"model.gguf": modeltest.GGUF(t)} }
	s, q4 := OpenStore(t), tuned.Quantized("Q4_0", 32)
	Add(t, s, "q8", asGGUF(base.Quantized("Q8_0", 32)))
	Add(t, s, "q4", asGGUF(q4))
	Add(t, s, "tuned", asGGUF(tuned.Quantized("Q8_0", 32)))
	round, b := written(t, s, "q8", "q4", "tuned")
	Check(t, b.CommitPacks()) // as after a reindex, the index keeps the shallower copy
	b.Close()
	Must(s.Remove("tuned", store.RemoveOptions{}))
	Must(s.GC(t.Context(), store.GCOptions{}))

	Must(round.Repo.Refresh())
	delta := Must(round.Repo.Reader().Locate(object.KeyOf(object.KindChunk, q4.Data)))
	if bases := chunks.BasesOf(delta.Delta); len(bases) == 0 || len(Must(chunks.Dependents(round.Repo.Indexed, bases[0], 0))) == 0 {
		t.Errorf("the index does not know what depends on the first of %v", bases)
	}
	Add(t, s, "source", Model(base.Cast(codec.RoundToBF16)))
	Must(s.GC(t.Context(), store.GCOptions{}))
	WantFiles(t, s, "q4", asGGUF(q4))
	WantSound(t, s)
}
