package add_test

import (
	"bytes"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/codec"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

var widenings = map[codec.Cast]codec.Cast{
	codec.RoundToBF16: codec.WidenBF16, codec.TruncateToBF16: codec.WidenBF16,
	codec.RoundToF16: codec.WidenF16, codec.TruncateToF16: codec.WidenF16,
}

// master has tensors that end in the first, second and third chunk of their f32 form.
func master() []Tensor {
	return []Tensor{Weights("a", 1, 20_001), Weights("b", 2, testenv.Count(300_003, 30_003)), Weights("c", 3, testenv.Count(600_005, 60_005))}
}

func castAll(tensors []Tensor, cast codec.Cast) (casts []Tensor) {
	for _, t := range tensors {
		casts = append(casts, t.Cast(cast).Named(fmt.Sprint(t.Name, cast)))
	}
	return casts
}

// wantPieces reads a model at random places, which decodes single frames.
func wantPieces(t *testing.T, s *store.Store, ref string, want Files) {
	t.Helper()
	WantFiles(t, s, ref, want)
	path := slices.Sorted(maps.Keys(want))[0]
	file, data := Must(TreeOf(s, ref).Open(path)), want[path]
	defer file.Close()
	random := rand.New(rand.NewPCG(1, 1))
	for range 30 {
		got, at := make([]byte, 1000), random.IntN(len(data)-1000)
		if Must(file.ReadAt(got, int64(at))); !bytes.Equal(got, data[at:][:len(got)]) {
			t.Fatalf("%s differs at %d", ref, at)
		}
	}
}

func TestACastCostsAlmostNothing(t *testing.T) {
	for cast, widening := range widenings {
		s, narrow := OpenStore(t), castAll(master(), cast)
		Add(t, s, "master", Model(master()...))
		for i, files := range []Files{Model(narrow...), Model(castAll(narrow, widening)...)} {
			name := fmt.Sprint("cast", i)
			if added := Add(t, s, name, files); added.Stored > added.Size/100 {
				t.Errorf("cast %d, then %d widenings: %d bytes for %d", cast, i, added.Stored, added.Size)
			}
			wantPieces(t, s, name, files)
		}
		WantSound(t, s)
	}
}

func TestAMasterAfterItsCastCostsOnlyTheRest(t *testing.T) {
	alone := Add(t, OpenStore(t), "master", Model(master()...)).Stored
	for cast := range widenings {
		s := OpenStore(t)
		both := Add(t, s, "cast", Model(castAll(master(), cast)...)).Stored + Add(t, s, "master", Model(master()...)).Stored
		if both > alone*108/100 {
			t.Errorf("cast %d and its master take %d bytes, and the master alone %d", cast, both, alone)
		}
		wantPieces(t, s, "master", Model(master()...))
	}
}

func TestACheckpointWithBothPrecisions(t *testing.T) {
	alone := Add(t, OpenStore(t), "master", Model(master()...)).Stored
	narrow := castAll(master(), codec.RoundToBF16)
	for order, files := range map[string]Files{
		"master first": Model(append(master(), narrow...)...),
		"cast first":   {"model.safetensors": Safetensors(narrow...), "optimizer.safetensors": Safetensors(master()...)},
		"in turns":     Model(master()[0], narrow[0], narrow[1], master()[1], master()[2], narrow[2]),
	} {
		s := OpenStore(t)
		if stored := Add(t, s, "both", files).Stored; stored > alone*108/100 {
			t.Errorf("%s: %d bytes, and the master alone %d", order, stored, alone)
		}
		wantPieces(t, s, "both", files)
	}
}

func TestWhatDiffersFromACastIsStored(t *testing.T) {
	s, w := OpenStore(t), Weights("w", 1, 600_000)
	Add(t, s, "master", Model(w))
	edited := w.Cast(codec.RoundToF16)
	for i := 200_001; i < len(edited.Data); i += 50_000 {
		edited.Data[i] = 0x7e // a NaN
	}
	if added := Add(t, s, "edited", Model(edited)); added.Stored > added.Size/50 {
		t.Errorf("%d bytes for %d", added.Stored, added.Size)
	}
	wantPieces(t, s, "edited", Model(edited))
}

func TestFloatsThatNoParserClaims(t *testing.T) {
	w := Weights("w", 1, testenv.Count(500_000, 100_000))
	for _, tensor := range []Tensor{w, w.Cast(codec.RoundToBF16)} {
		known := Add(t, OpenStore(t), "known", Model(tensor))
		for offset := range 4 {
			s, files := OpenStore(t), Files{"weights.raw": append(make([]byte, offset), tensor.Data...)}
			if unknown := Add(t, s, "unknown", files); unknown.Stored > known.Stored+known.Size*3/100 {
				t.Errorf("%s at offset %d: %d bytes, and %d as a tensor", tensor.DType, offset, unknown.Stored, known.Stored)
			}
			WantFiles(t, s, "unknown", files)
		}
	}
}

func TestTheNextCheckpointInAnUnknownContainerIsADelta(t *testing.T) {
	first := Weights("w", 1, 600_000)
	steps := []Tensor{first, first.Stepped(1), first.Stepped(1).Stepped(2)}
	known := OpenStore(t)
	Add(t, known, "first", Model(first))
	asTensor := Add(t, known, "next", Model(steps[1]))
	for header := range 4 {
		s := OpenStore(t)
		for i, step := range steps {
			name, files := fmt.Sprint("step", i), Files{"weights.raw": append(make([]byte, 100+header), step.Data...)}
			if added := Add(t, s, name, files); i > 0 && added.Stored > asTensor.Stored+asTensor.Size*8/100 {
				t.Errorf("step %d after %d bytes of header takes %d bytes, and %d as a tensor", i, 100+header, added.Stored, asTensor.Stored)
			}
			if again := Add(t, s, "again", files); again.Stored > 0 {
				t.Errorf("step %d takes %d bytes when it is added again", i, again.Stored)
			}
			WantFiles(t, s, name, files)
		}
	}
}

func TestFloatsInAnArrayOfIntegersGetDeltas(t *testing.T) {
	w := Weights("w", 1, 100_000)
	var stored [2]int64
	for i, dtype := range []format.DType{format.BFloat16, format.Uint16} {
		s := OpenStore(t)
		for n, step := range []Tensor{w.Cast(codec.RoundToBF16), w.Stepped(1).Cast(codec.RoundToBF16)} {
			step.DType = dtype
			stored[i] = Add(t, s, fmt.Sprint("step", n), Model(step)).Stored
		}
	}
	if stored[1] > stored[0]*102/100 {
		t.Errorf("the second step takes %d bytes as uint16, and %d as bfloat16", stored[1], stored[0])
	}
}
