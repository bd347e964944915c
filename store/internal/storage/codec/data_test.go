package codec

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
)

var (
	testID    = [32]byte{0: 0xa5, 31: 0x5a}
	hintNames = map[Hint]string{Bytes: "bytes", Packed: "packed", Ints: "ints", BF16: "bf16", F16: "f16",
		F32: "f32", F64: "f64", F8E4M3: "e4m3", F8E5M2: "e5m2"}
	floatHints = []Hint{BF16, F16, F32, F64, F8E4M3, F8E5M2}
)

func newRand(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 1)) }

func widthOf(hint Hint) int {
	l, _ := hint.layouts()
	return l.width()
}

func noise(seed uint64, n int) []byte {
	b := make([]byte, n)
	rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}).Read(b)
	return b
}

// normal draws n values of unit variance.
func normal(seed uint64, n int) []float64 {
	r := newRand(seed)
	return tabulate(n, func(int) float64 { return r.NormFloat64() })
}

func tabulate(n int, f func(i int) float64) []float64 {
	values := make([]float64, n)
	for i := range values {
		values[i] = f(i)
	}
	return values
}

// tuned adds normal noise of the given deviation.
func tuned(seed uint64, values []float64, deviation float64) []float64 {
	r := newRand(seed)
	return tabulate(len(values), func(i int) float64 { return values[i] + deviation*r.NormFloat64() })
}

// pack stores values as the hint's type, truncating, or as int8 in steps of 1/20.
func pack(values []float64, hint Hint) []byte {
	width, exponentBits := widthOf(hint), hint.exponentBits()
	raw := make([]byte, len(values)*width)
	for i, v := range values {
		x := uint64(int8(v * 20))
		if exponentBits > 0 {
			rebias := int64(1024-1<<(exponentBits-1)) << 52
			magnitude := uint64(max(0, int64(math.Float64bits(math.Abs(v)))-rebias))
			x = (math.Float64bits(v)&(1<<63) | magnitude<<(11-exponentBits)) >> (64 - 8*width)
		}
		store(raw[i*width:], width, x)
	}
	return raw
}

// coarsen clears the low bits of each f32.
func coarsen(raw []byte, bits int) []byte {
	for i := 0; i < len(raw); i += 4 {
		le.PutUint32(raw[i:], le.Uint32(raw[i:])>>bits<<bits)
	}
	return raw
}

// roundTrip encodes raw, against base unless that is nil, and reads it back
// both whole and frame by frame.
func roundTrip(t interface {
	Helper()
	Fatalf(string, ...any)
}, raw []byte, hint Hint, base []byte) (encoded []byte, isDelta bool) {
	t.Helper()
	var err error
	if base == nil {
		encoded, err = Encode(nil, testID, raw, hint)
	} else {
		encoded, isDelta, err = EncodeAgainst(nil, testID, raw, hint, Base{Source: base})
	}
	if err != nil {
		t.Fatalf("encode: %v", err)
	}
	if !isDelta {
		base = nil
	}
	if got, err := Decode(nil, testID, encoded, Base{Source: base}); err != nil || !bytes.Equal(got, raw) {
		t.Fatalf("Decode gave other bytes, error %v", err)
	}
	table, err := ParseTable(encoded[:TableBound(len(raw))])
	if err != nil || table.Size != len(raw) {
		t.Fatalf("ParseTable: size %d, want %d, error %v", table.Size, len(raw), err)
	}
	for i := range frameCount(len(raw)) {
		start, end := table.Frame(i)
		got := make([]byte, len(frameOf(raw, i)))
		if err := table.DecodeFrame(got, testID, i, encoded[start:end], Base{Source: frameOf(base, i), SourceOffset: int64(i) * FrameSize}); err != nil || !bytes.Equal(got, frameOf(raw, i)) {
			t.Fatalf("frame %d gave other bytes, error %v", i, err)
		}
	}
	return encoded, isDelta
}

func eachHint(t *testing.T, hints []Hint, test func(*testing.T, Hint)) {
	for _, hint := range hints {
		t.Run(hintNames[hint], func(t *testing.T) { test(t, hint) })
	}
}
