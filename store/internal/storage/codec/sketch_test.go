package codec

import (
	"math"
	"slices"
	"testing"
)

const sketchedValues = 1 << 14

// tensorKinds make unrelated values for each seed.
var tensorKinds = map[string]func(seed uint64) []float64{
	"normal": func(seed uint64) []float64 { return normal(seed, sketchedValues) },
	"uniform": func(seed uint64) []float64 {
		r := newRand(seed)
		return tabulate(sketchedValues, func(int) float64 { return 2*r.Float64() - 1 })
	},
	"squares": func(seed uint64) []float64 {
		v := normal(seed, sketchedValues)
		return tabulate(sketchedValues, func(i int) float64 { return v[i] * v[i] })
	},
	"near one": func(seed uint64) []float64 {
		v := normal(seed, sketchedValues)
		return tabulate(sketchedValues, func(i int) float64 { return 1 + v[i]/2 })
	},
}

func TestSketchFindsRelativesAndNoOthers(t *testing.T) {
	const tensors = 20
	eachHint(t, floatHints, func(t *testing.T, hint Hint) {
		for kind, draw := range tensorKinds {
			found, seen := 0, map[uint64]bool{}
			for seed := range uint64(tensors) {
				values := draw(seed)
				keys := Sketch(pack(values, hint), hint)
				for _, key := range keys {
					if seen[key] {
						t.Errorf("%s: unrelated tensors share key %#x", kind, key)
					}
					seen[key] = true
				}
				later := Sketch(pack(tuned(seed+1000, values, 0.02), hint), hint)
				if slices.ContainsFunc(later, func(key uint64) bool { return slices.Contains(keys, key) }) {
					found++
				}
			}
			if found < tensors*9/10 {
				t.Errorf("%s: %d of %d fine-tunes share a key with their base", kind, found, tensors)
			}
		}
	})
}

func TestSketchIgnoresScale(t *testing.T) {
	values := tensorKinds["squares"](1)
	scaled := tabulate(len(values), func(i int) float64 { return values[i] * math.Pi * 1e-12 })
	if a, b := Sketch(pack(values, F32), F32), Sketch(pack(scaled, F32), F32); len(a) != sketchKeys || !slices.Equal(a, b) {
		t.Errorf("keys %#x, scaled %#x", a, b)
	}
}

func TestNoSketchWhereNoDeltaIsWorthSeeking(t *testing.T) {
	for name, keys := range map[string][]uint64{
		"bytes":    Sketch(noise(1, FrameSize), Bytes),
		"packed":   Sketch(noise(1, FrameSize), Packed),
		"ints":     Sketch(noise(1, FrameSize), Ints),
		"small":    Sketch(noise(1, minSketchSize-1), F32),
		"empty":    Sketch(nil, F32),
		"zeros":    Sketch(make([]byte, FrameSize), F32),
		"constant": Sketch(pack(slices.Repeat([]float64{1}, FrameSize), BF16), BF16),
	} {
		if keys != nil {
			t.Errorf("%s: keys %#x", name, keys)
		}
	}
}
