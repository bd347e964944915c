package codec

import (
	"fmt"
	"testing"
)

type benchCase struct {
	name      string
	hint      Hint
	raw, base []byte
}

func benchCases() []benchCase {
	const size = 1 << 20
	var text []byte
	for r := newRand(1); len(text) < size; {
		text = fmt.Appendf(text, `"layers.%d.weight":{"dtype":"BF16","offset":%d},`, r.IntN(100), r.Int32())
	}
	cases := []benchCase{
		{"text", Bytes, text[:size], nil},
		{"noise", Packed, noise(1, size), nil},
		{"zeros", BF16, make([]byte, size), nil},
		{"bf16-in-f32", F32, coarsen(pack(normal(1, size/4), F32), 16), nil},
	}
	for _, hint := range []Hint{BF16, F16, F32, F64, F8E4M3, Ints} {
		values := normal(1, size/widthOf(hint))
		cases = append(cases, benchCase{hintNames[hint], hint, pack(values, hint), nil},
			benchCase{hintNames[hint] + "-delta", hint, pack(tuned(2, values, 0.01), hint), pack(values, hint)})
	}
	return cases
}

func (c benchCase) encode(dst []byte) (encoded []byte, err error) {
	if c.base == nil {
		return Encode(dst, testID, c.raw, c.hint)
	}
	encoded, _, err = EncodeAgainst(dst, testID, c.raw, c.hint, Base{Source: c.base})
	return encoded, err
}

func BenchmarkEncode(b *testing.B) {
	benchmark(b, func(c benchCase, dst, _ []byte) ([]byte, error) { return c.encode(dst) })
}

func BenchmarkDecode(b *testing.B) {
	benchmark(b, func(c benchCase, dst, encoded []byte) ([]byte, error) {
		return Decode(dst, testID, encoded, Base{Source: c.base})
	})
}

func benchmark(b *testing.B, step func(c benchCase, dst, encoded []byte) ([]byte, error)) {
	for _, c := range benchCases() {
		b.Run(c.name, func(b *testing.B) {
			encoded, _ := roundTrip(b, c.raw, c.hint, c.base)
			dst := make([]byte, 0, 2*len(c.raw))
			b.SetBytes(int64(len(c.raw)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := step(c, dst, encoded); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(100*float64(len(encoded))/float64(len(c.raw)), "%size")
		})
	}
}

func BenchmarkSketch(b *testing.B) {
	raw := pack(normal(1, 1<<19), BF16)
	for b.Loop() {
		Sketch(raw, BF16)
	}
}
