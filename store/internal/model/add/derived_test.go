package add_test

import (
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/storage/codec"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// matrix has rows that are no multiple of a frame, and as Q4_0 more than one chunk.
func matrix(seed uint64) Tensor { return Matrix("w", seed, 64*testenv.Count(42, 8), 736) }

func wantCost(t *testing.T, s *store.Store, name string, files Files, percent int64) {
	t.Helper()
	if added := Add(t, s, name, files); added.Stored > added.Size*percent/100 {
		t.Errorf("%s takes %d bytes for %d, more than %d%%", name, added.Stored, added.Size, percent)
	}
	wantPieces(t, s, name, files)
}

func TestACopyCostsLittleMoreThanItsScales(t *testing.T) {
	s, copies := OpenStore(t), Copies(matrix(1))
	Add(t, s, "other", Copies(matrix(2))["source"])
	Add(t, s, "source", copies["source"])
	for name, percent := range map[string]int64{"f16": 1, "bf16": 1, "transposed": 1, "q8": 6, "q4": 9, "int8-rows": 1, "int8-groups": 3} {
		wantCost(t, s, name, copies[name], percent)
	}
	WantSound(t, s)
}

func TestACopyOfACopy(t *testing.T) {
	copies := Copies(matrix(1))
	for _, c := range []struct {
		first, second string
		percent       int64
	}{{"f16", "source", 2}, {"transposed", "source", 2}, {"q8", "q4", 13}, {"f16", "int8-rows", 2}} {
		s := OpenStore(t)
		Add(t, s, c.first, copies[c.first])
		wantCost(t, s, c.second, copies[c.second], c.percent)
	}
}

func TestAQuantizedFineTuneRestsOnItsQuantizedBase(t *testing.T) {
	base := matrix(1)
	tuned := base
	for seed := range uint64(9) {
		tuned = tuned.Stepped(seed)
	}
	for name, percent := range map[string]int64{"q8": 40, "q4": 25, "int8-rows": 30} {
		s := OpenStore(t)
		Add(t, s, "base", Copies(base)[name])
		wantCost(t, s, "tuned", Copies(tuned)[name], percent)
	}
}

func TestASourceIsStoredBeforeItsCopiesInOneModel(t *testing.T) {
	copies := Copies(matrix(1))
	files := Files{"a.gguf": copies["q4"]["model.gguf"], "b.gguf": copies["q8"]["model.gguf"], "z.safetensors": copies["source"]["model.safetensors"]}
	alone := Add(t, OpenStore(t), "source", copies["source"]).Stored
	s := OpenStore(t)
	planned := Must(s.Add(t.Context(), files.Write(t), store.AddOptions{Name: "all", DryRun: true})).Stored
	if stored := Add(t, s, "all", files).Stored; max(stored, planned) > alone*110/100 {
		t.Errorf("%d bytes were planned and %d stored, and the source alone takes %d", planned, stored, alone)
	}
	WantFiles(t, s, "all", files)
}

func TestAFirstRowOfZerosHidesNoSource(t *testing.T) {
	s, w := OpenStore(t), matrix(1)
	clear(w.Data[:4*w.Shape[1]])
	Add(t, s, "source", Model(w.Cast(codec.RoundToBF16)))
	wantCost(t, s, "f16", Model(w.Cast(codec.RoundToF16)), 1)
}
