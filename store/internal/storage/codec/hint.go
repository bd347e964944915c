package codec

import (
	"math"

	"tensorfs/store/internal/storage/quant"
)

// Hint says what raw bytes are. It affects size and speed, never correctness. Its values go on disk.
type Hint uint8

// The hints.
const (
	Bytes  Hint = iota // anything: text, headers, unknown files
	Packed             // compressed already
	Ints               // other integers, and blocks of other types
	BF16
	F16
	F32
	F64
	F8E4M3
	F8E5M2
	Int8
	Q40
	Q41
	Q50
	Q51
	Q80
	Q2K
	Q3K
	Q4K
	Q5K
	Q6K
	IQ4NL
	IQ4XS
	MXFP4
)

var (
	blockTypes = [256]*quant.Block{
		Q40: quant.Q40, Q41: quant.Q41, Q50: quant.Q50, Q51: quant.Q51, Q80: quant.Q80,
		Q2K: quant.Q2K, Q3K: quant.Q3K, Q4K: quant.Q4K, Q5K: quant.Q5K, Q6K: quant.Q6K,
		IQ4NL: quant.IQ4NL, IQ4XS: quant.IQ4XS, MXFP4: quant.MXFP4,
	}
	scalarTypes = [256]*quant.Scalar{F8E4M3: quant.E4M3, F8E5M2: quant.E5M2, Int8: quant.Int8}
)

// IsFloat reports whether h is one of the types that are cast to each other.
func (h Hint) IsFloat() bool { return h == BF16 || h == F16 || h == F32 }

// IsBlocks reports whether h is one of ggml's block types.
func (h Hint) IsBlocks() bool { return blockTypes[h] != nil }

// IsQuantized reports whether h has codes, which a scale turns into weights.
func (h Hint) IsQuantized() bool { return h.IsBlocks() || scalarTypes[h] != nil }

// Width is the number of bytes in an element, and 1 for blocks.
func (h Hint) Width() int {
	l, _ := h.layouts()
	return l.width()
}

// Unit returns the fewest values that take whole bytes, and how many those are.
func (h Hint) Unit() (values, bytes int64) {
	if block := blockTypes[h]; block != nil {
		return int64(block.Values), int64(block.Bytes)
	}
	return 1, int64(h.Width())
}

// SizeOf returns the bytes that the whole units among some values take.
func (h Hint) SizeOf(count int64) int64 {
	values, bytes := h.Unit()
	return count / values * bytes
}

// CountIn returns the values of the whole units among some bytes.
func (h Hint) CountIn(size int64) int64 {
	values, bytes := h.Unit()
	return size / bytes * values
}

// Bits is what a value takes, with its share of the scales.
func (h Hint) Bits() float64 {
	values, bytes := h.Unit()
	return float64(8*bytes) / float64(values)
}

// asF32 returns count values of data from first on, which start a unit. They lie in room or in data.
func (h Hint) asF32(room *[4 * quant.Batch]byte, data []byte, first, count int) []byte {
	data, values := data[h.SizeOf(int64(first)):h.SizeOf(int64(first+count))], room[:4*count]
	switch {
	case h == F32:
		return data
	case h.IsFloat():
		widening(h).Apply(values, data)
	case h.IsBlocks():
		blockTypes[h].Dequantize(values, data)
	default:
		scalarTypes[h].Dequantize(values, data)
	}
	return values
}

// Values returns those of the whole units of data, for a type that is a float or quantized.
func (h Hint) Values(data []byte) []float32 {
	var room [4 * quant.Batch]byte
	values := make([]float32, h.CountIn(int64(len(data))))
	for first := 0; first < len(values); first += quant.Batch {
		some := h.asF32(&room, data, first, min(quant.Batch, len(values)-first))
		for i := range len(some) / 4 {
			values[first+i] = math.Float32frombits(le.Uint32(some[4*i:]))
		}
	}
	return values
}
