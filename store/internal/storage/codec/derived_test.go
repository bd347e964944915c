package codec

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"os"
	"testing"

	"pgregory.net/rapid"

	"tensorfs/store/internal/storage/quant"
)

// steady returns f32 weights that are the same on every platform.
func steady(seed uint64, count int) (raw []byte) {
	random := newRand(seed)
	for range count {
		raw = le.AppendUint32(raw, math.Float32bits(float32(random.IntN(1<<14)+random.IntN(1<<14)-1<<14)/(1<<12)))
	}
	return raw
}

// as converts f32 values, of which there are whole blocks. All get about the same scale.
func as(hint Hint, values []byte) []byte {
	count := len(values) / 4
	raw := make([]byte, hint.SizeOf(int64(count)))
	switch block := blockTypes[hint]; {
	case hint == F32:
		return values
	case hint.IsFloat():
		cast, _ := Derivation{From: F32, To: hint}.Cast()
		cast.Apply(raw, values)
	case block == nil:
		scalarTypes[hint].Predict(raw, values, 1.0/31)
	default:
		codes, filler := make([]byte, block.Values), byte(0x2d)
		if hint == MXFP4 {
			filler = 0x7e
		}
		for i := range count / block.Values {
			one := raw[i*block.Bytes:][:block.Bytes]
			for _, field := range block.Fields {
				fill(one[field.Offset:][:field.Size], filler)
			}
			block.Predict(codes, values[4*i*block.Values:], one)
			block.Pack(one, codes)
		}
	}
	return raw
}

// reordered does element by element what d's order says.
func reordered(d Derivation, source []byte) []byte {
	out, rows, columns := make([]byte, len(source)), int(d.Rows), int(d.Columns)
	for i := range len(source) / 4 {
		from := i
		switch d.Order {
		case Transposed:
			from = i%columns*rows + i/columns
		case Interleaved, Deinterleaved:
			head, row := i/columns/rows*rows, i/columns%rows
			spread := (head+row/2+row%2*rows/2)*columns + i%columns
			if d.Order == Deinterleaved {
				copy(out[4*spread:][:4], source[4*i:])
				continue
			}
			from = spread
		}
		copy(out[4*i:][:4], source[4*from:])
	}
	return out
}

func drawDerivation(t *rapid.T) (d Derivation, count int) {
	hints := rapid.SampledFrom([]Hint{BF16, F16, F32, F8E4M3, F8E5M2, Int8, Q40, Q41, Q50, Q51, Q80, Q2K, Q3K, Q4K, Q5K, Q6K, IQ4NL, IQ4XS, MXFP4})
	columns, heads := 256*rapid.IntRange(1, 3).Draw(t, "blocks"), rapid.IntRange(1, 5).Draw(t, "heads")
	d = rapid.Custom(func(t *rapid.T) Derivation {
		d := Derivation{To: hints.Draw(t, "to"), Order: Order(rapid.IntRange(0, int(orderCount)-1).Draw(t, "order"))}
		d.From = rapid.SampledFrom([]Hint{BF16, F16, F32, Q80, d.To}).Draw(t, "from")
		if d.NeedsColumns() {
			d.Columns = uint32(columns)
		}
		d.Rows = [orderCount]uint32{0, 48, 48, uint32(48 * heads)}[d.Order]
		return d
	}).Filter(Derivation.IsValid).Draw(t, "derivation")
	return d, 48 * heads * columns
}

func TestAnyPartOfADerivedTensorNeedsOnlyItsExtent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, count := drawDerivation(t)
		source := as(d.From, steady(1, count))
		var values []byte
		for _, value := range d.From.Values(source) {
			values = le.AppendUint32(values, math.Float32bits(value))
		}
		tensor := as(d.To, reordered(d, values))
		offset := 4 * rapid.IntRange(0, len(tensor)/8).Draw(t, "offset")
		raw := tensor[offset : len(tensor)-4*rapid.IntRange(0, 100).Draw(t, "cut")]
		baseFor := func(start, size int) Base {
			from, to := d.Extent(int64(offset+start), size)
			return Base{d, int64(offset), source[from:to:to], from}
		}
		encoded, isDelta, err := EncodeAgainst(nil, testID, raw, d.To, baseFor(0, len(raw)))
		if err != nil || len(encoded) > len(raw)/25+700 {
			t.Fatalf("%d bytes for %d, as a delta: %t, error %v", len(encoded), len(raw), isDelta, err)
		}
		table, _ := ParseTable(encoded)
		for i := range frameCount(len(raw)) {
			want := frameOf(raw, i)
			got := noise(1, len(want))
			start, end := table.Frame(i)
			if err := table.DecodeFrame(got, testID, i, encoded[start:end], baseFor(i*FrameSize, len(want))); err != nil || !bytes.Equal(got, want) {
				t.Fatalf("frame %d gave other bytes, error %v", i, err)
			}
		}
	})
}

func TestAWrongSourceCostsOnlySpace(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, count := drawDerivation(t)
		raw, base := as(d.To, steady(1, count)), Base{Derivation: d, Source: noise(2, int(d.From.SizeOf(int64(count))))}
		copy(raw, noise(3, len(raw)/rapid.IntRange(1, 4).Draw(t, "share of noise")))
		encoded, _, err := EncodeAgainst(nil, testID, raw, d.To, base)
		if got, _ := Decode(nil, testID, encoded, base); err != nil || !bytes.Equal(got, raw) {
			t.Fatalf("other bytes, error %v", err)
		}
	})
}

func TestBlocksAloneComeNearTheEntropyOfTheirCodes(t *testing.T) {
	for hint := Q40; hint <= MXFP4; hint++ {
		block, raw := blockTypes[hint], as(hint, steady(1, 1<<18))
		var counts [256]float64
		codes := make([]byte, block.Values)
		for at := 0; at < len(raw); at += block.Bytes {
			block.Unpack(codes, raw[at:])
			for _, code := range codes {
				counts[code]++
			}
		}
		var bits float64
		for _, count := range counts {
			bits -= count * math.Log2(max(count, 1)/(1<<18))
		}
		const offset = 1000
		encoded, err := EncodeAt(nil, testID, raw[offset:], hint, offset)
		if got, _ := Decode(nil, testID, encoded, Base{}); err != nil || !bytes.Equal(got, raw[offset:]) {
			t.Fatalf("type %d gives other bytes, error %v", hint, err)
		}
		if limit := int(bits/8) + len(raw)*3/100; len(encoded) > limit {
			t.Errorf("type %d takes %d bytes, more than %d", hint, len(encoded), limit)
		}
	}
}

// Stores hold encodings like these for good. Add to them; never change one.
var derivedGoldens = []struct {
	name string
	Derivation
	sha256 string
}{
	{"q5_0", Derivation{To: Q50}, "36871a8aad41e9585bc142e86fc48e42"},
	{"q6_k", Derivation{To: Q6K}, "b250406488bb7cbd0853db6e7c2d4478"},
	{"q5_0-in-parts", Derivation{To: Q50}, "02e91e760e08a13f2af5eb13346a25e4"},
	{"q6_k-in-parts", Derivation{To: Q6K}, "a06a489c4472c6fb85f9cef6c1c24f6a"},
	{"q4_k-from-bf16", Derivation{From: BF16, To: Q4K}, "fbff46e6eb8c899ea6d77febd2e50325"},
	{"iq4_xs-from-q8_0-interleaved", Derivation{From: Q80, To: IQ4XS, Order: Interleaved, Rows: 8, Columns: 256}, "553da9861539e3a6ed6e37cdf016e809"},
	{"e4m3-from-f32", Derivation{From: F32, To: F8E4M3, Columns: 256}, "e10fa0ed110d8a3b2ed973eaa8e6300b"},
	{"int8-from-f16-transposed", Derivation{From: F16, To: Int8, Order: Transposed, Rows: 16, Columns: 256}, "cab2349267a8fd68848a2aca9f73569b"},
	{"bf16-from-f16-deinterleaved", Derivation{From: F16, To: BF16, Order: Deinterleaved, Rows: 8, Columns: 256}, "699246798631ac3676272d6acab5f0dc"},
}

// Each golden starts this far into a tensor of quant.Batch values.
const goldenOffset = 100

func derivedGolden(t testing.TB, i int) ([]byte, Base) {
	g := derivedGoldens[i]
	encoded, err := os.ReadFile("testdata/" + g.name + ".bin")
	if err != nil {
		t.Fatal(err)
	}
	if g.From == Bytes {
		return encoded, Base{}
	}
	return encoded, Base{Derivation: g.Derivation, Offset: goldenOffset, Source: as(g.From, steady(1, quant.Batch))}
}

func TestDerivedGoldensDecode(t *testing.T) {
	for i, g := range derivedGoldens {
		encoded, base := derivedGolden(t, i)
		raw, err := Decode(nil, testID, encoded, base)
		if sum := fmt.Sprintf("%.16x", sha256.Sum256(raw)); err != nil || sum != g.sha256 {
			t.Errorf("%s: SHA-256 %s, want %s, error %v", g.name, sum, g.sha256, err)
		}
		if _, err := Decode(nil, testID, encoded, Base{}); (err == nil) != base.IsZero() {
			t.Errorf("%s without a source: error %v", g.name, err)
		}
	}
}

// FuzzDerivedFrame reaches past the checksums, with any derivation that a pack's header may give.
func FuzzDerivedFrame(f *testing.F) {
	for i, g := range derivedGoldens {
		encoded, _ := derivedGolden(f, i)
		frame := encoded[TableBound(1)+4:]
		f.Add(le.Uint32(encoded)-1, frame[0], frame[1:], uint8(g.From), uint8(g.To), uint8(g.Order), g.Rows, g.Columns, uint32(goldenOffset))
	}
	d, source := decoders.Get().(*decoder), noise(1, 4*FrameSize)
	f.Fuzz(func(t *testing.T, last uint32, method byte, body []byte, from, to, order uint8, rows, columns, offset uint32) {
		base := Base{Derivation{From: Hint(from), To: Hint(to), Order: Order(order), Rows: rows, Columns: columns}, int64(offset) &^ 3, source, 0}
		if !base.IsValid() {
			base = Base{}
		}
		size := int(last%FrameSize) + 1
		first, second := make([]byte, size), bytes.Repeat([]byte{255}, size)
		if len(body) > 0 && d.decodeBody(first, method, body, base, 0) && (!d.decodeBody(second, method, body, base, 0) || !bytes.Equal(first, second)) {
			t.Fatal("the result depends on what dst held")
		}
	})
}
