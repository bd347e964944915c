package codec

import (
	"bytes"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/klauspost/compress/zstd"
)

func share(encoded, raw []byte) float64 { return float64(len(encoded)) / float64(len(raw)) }

func TestWeightsComeCloseToTheirEntropy(t *testing.T) {
	// Of a normal value, the exponent carries 2.55 bits and the other bits nearly one each.
	values := normal(1, FrameSize)
	for name, c := range map[string]struct {
		hint Hint
		raw  []byte
		bits float64
	}{
		"bf16":        {BF16, pack(values, BF16), 10.55},
		"f16":         {F16, pack(values, F16), 13.55},
		"f32":         {F32, pack(values, F32), 26.55},
		"f64":         {F64, pack(values, F64), 55.55},
		"e4m3":        {F8E4M3, pack(values, F8E4M3), 6.55},
		"e5m2":        {F8E5M2, pack(values, F8E5M2), 5.55},
		"bf16 in f32": {F32, coarsen(pack(values, F32), 16), 10.55},
		"f16 in f32":  {F32, coarsen(pack(values, F32), 13), 13.55},
		"int8":        {Ints, pack(values, Ints), 6.35},
	} {
		encoded, _ := roundTrip(t, c.raw, c.hint, nil)
		if got := 8 * float64(len(encoded)) / float64(len(values)); got > 1.01*c.bits {
			t.Errorf("%s takes %.2f bits a value, want about %.2f", name, got, c.bits)
		}
	}
}

func TestRegularDataDoesAboutAsWellAsZstd(t *testing.T) {
	const n = FrameSize
	v, r := normal(1, n), newRand(1)
	when := func(condition bool, x float64) float64 {
		if condition {
			return x
		}
		return 0
	}
	patterns := map[string]func(i int) float64{
		"zeros":        func(int) float64 { return 0 },
		"ones":         func(int) float64 { return 1 },
		"causal mask":  func(i int) float64 { return when(i%512 > i/512, -5) },
		"identity":     func(i int) float64 { return when(i%512 == i/512, 1) },
		"random mask":  func(int) float64 { return float64(r.IntN(2)) },
		"short rows":   func(i int) float64 { return v[i%77] },
		"long rows":    func(i int) float64 { return v[i%7919] },
		"doubled rows": func(i int) float64 { return v[i/2000*1000+i%1000] },
		"unused rows":  func(i int) float64 { return when(i/768%10 == 0, v[i]) },
		"pruned":       func(i int) float64 { return when(math.Abs(v[i]) > 1.6, v[i]) },
		"16 levels":    func(int) float64 { return v[r.IntN(16)] },
		"256 levels":   func(int) float64 { return v[r.IntN(256)] },
		"ramp":         func(i int) float64 { return float64(i) / n },
		"rotary":       func(i int) float64 { return math.Cos(float64(i/128) * math.Pow(1e4, -float64(i%64)/64)) },
	}
	z, err := zstd.NewWriter(nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range slices.Sorted(maps.Keys(patterns)) {
		values := tabulate(n, patterns[name])
		for _, hint := range append([]Hint{Ints}, floatHints...) {
			raw, rival := pack(values, hint), 0
			for frame := range slices.Chunk(raw, FrameSize) {
				rival += len(z.EncodeAll(frame, nil))
			}
			if encoded, _ := roundTrip(t, raw, hint, nil); len(encoded) > rival*11/10+len(raw)/500 {
				t.Errorf("%s as %s: %d bytes of %d, zstd takes %d", name, hintNames[hint], len(encoded), len(raw), rival)
			}
		}
	}
}

func TestTextAndIndicesShrink(t *testing.T) {
	var indices []byte
	for i := range uint64(30000) {
		indices = le.AppendUint64(indices, i)
	}
	for hint, raw := range map[Hint][]byte{Ints: indices, Bytes: bytes.Repeat([]byte(`{"dtype":"BF16"},`), 30)} {
		if encoded, _ := roundTrip(t, raw, hint, nil); share(encoded, raw) > 0.2 {
			t.Errorf("%s: %d bytes of %d", hintNames[hint], len(encoded), len(raw))
		}
	}
}

func TestNoiseBarelyGrowsAndSkipsZstd(t *testing.T) {
	raw := noise(1, 2*FrameSize)
	for hint := range hintNames {
		if encoded, _ := roundTrip(t, raw, hint, nil); len(encoded) > TableBound(len(raw))+len(raw)+2*maxFrameOverhead {
			t.Errorf("%s: %d bytes of %d", hintNames[hint], len(encoded), len(raw))
		}
		if hint != Bytes && suitsZstd(raw[:FrameSize], hint, FrameSize) {
			t.Errorf("%s: noise goes to zstd", hintNames[hint])
		}
	}
}

func TestDeltaOnlyWhereClearlySmaller(t *testing.T) {
	values := normal(1, FrameSize)
	eachHint(t, append([]Hint{Ints}, floatHints...), func(t *testing.T, hint Hint) {
		base := pack(values, hint)
		for deviation := 1e-5; deviation < 10; deviation *= 3 {
			raw := pack(tuned(2, values, deviation), hint)
			alone, _ := roundTrip(t, raw, hint, nil)
			encoded, isDelta := roundTrip(t, raw, hint, base)
			switch {
			case isDelta && share(encoded, alone) > 0.92:
				t.Errorf("noise %g: a delta of %d bytes in place of %d", deviation, len(encoded), len(alone))
			case !isDelta && deviation < 0.005:
				t.Errorf("noise %g: no delta", deviation)
			case !isDelta && !bytes.Equal(encoded, alone):
				t.Errorf("noise %g: no delta, yet not what Encode gives", deviation)
			}
		}
	})
}

func TestNoDeltaWhereZstdDoesBetter(t *testing.T) {
	row := normal(1, 500)
	values := tabulate(FrameSize, func(i int) float64 { return row[i%len(row)] })
	if _, isDelta := roundTrip(t, pack(values, BF16), BF16, pack(tuned(2, values, 0.01), BF16)); isDelta {
		t.Error("repeated rows became a delta")
	}
}

func TestWidenedValuesMakeNearlyAsSmallADelta(t *testing.T) {
	before := normal(1, FrameSize)
	after := tuned(2, before, 0.01)
	narrow, _ := roundTrip(t, pack(after, BF16), BF16, pack(before, BF16))
	wide, _ := roundTrip(t, coarsen(pack(after, F32), 16), F32, coarsen(pack(before, F32), 16))
	if share(wide, narrow) > 1.15 { // only 16-bit floats are coded in classes
		t.Errorf("%d bytes as f32, %d as bf16", len(wide), len(narrow))
	}
}

func TestClassesSaveWhereAllWeightsMoveAlike(t *testing.T) {
	before := normal(1, FrameSize/2)
	raw, base := pack(tuned(2, before, 0.01), BF16), pack(before, BF16)
	classed, _ := roundTrip(t, raw, BF16, base)
	residual := make([]byte, len(raw))
	difference(residual, raw, base, 2, 0)
	if together := encoders.Get().(*encoder).appendPlanes(nil, residual, planes2); share(classed, together) > 0.92 {
		t.Errorf("%d bytes in classes, %d without", len(classed), len(together))
	}
}

func TestUntouchedRowsCostADeltaNothing(t *testing.T) {
	const row, rows = 512, 512
	before := normal(1, row*rows)
	after := tuned(2, before, 0.01)
	all, _ := roundTrip(t, pack(after, F32), F32, pack(before, F32))
	for at := 0; at < len(after); at += 4 * row {
		copy(after[at:at+row], before[at:])
	}
	if most, _ := roundTrip(t, pack(after, F32), F32, pack(before, F32)); share(most, all) > 0.77 {
		t.Errorf("%d bytes for three quarters of the rows, %d for all", len(most), len(all))
	}
}

func TestFewChangesMakeATinyDelta(t *testing.T) {
	base := pack(normal(1, FrameSize), BF16)
	raw, r := bytes.Clone(base), newRand(1)
	for range len(raw) / 2 / 100 {
		raw[2*r.IntN(len(raw)/2)] ^= 1
	}
	// Which one value in a hundred changed takes 0.08 bits a value to say.
	if encoded, _ := roundTrip(t, raw, BF16, base); share(encoded, raw) > 0.1/16 {
		t.Errorf("%d bytes of %d", len(encoded), len(raw))
	}
}
