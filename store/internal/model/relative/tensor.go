package relative

import (
	"cmp"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/codec"
)

// Tensor is what a search needs to know of one.
type Tensor struct {
	Hint codec.Hint
	Size int64
	// columns is the length of its rows, which is all of it if its shape is not known.
	columns int64
}

var hints = map[format.DType]codec.Hint{
	format.BFloat16: codec.BF16, format.Float16: codec.F16,
	format.Float32: codec.F32, format.Complex64: codec.F32,
	format.Float64: codec.F64, format.Complex128: codec.F64,
	format.Float8E4M3: codec.F8E4M3, format.Float8E4M3FNUZ: codec.F8E4M3,
	format.Float8E5M2: codec.F8E5M2, format.Float8E5M2FNUZ: codec.F8E5M2,
	format.Int8: codec.Int8, format.Packed: codec.Packed,

	"Q4_0": codec.Q40, "Q4_1": codec.Q41, "Q5_0": codec.Q50, "Q5_1": codec.Q51, "Q8_0": codec.Q80,
	"Q2_K": codec.Q2K, "Q3_K": codec.Q3K, "Q4_K": codec.Q4K, "Q5_K": codec.Q5K, "Q6_K": codec.Q6K,
	"IQ4_NL": codec.IQ4NL, "IQ4_XS": codec.IQ4XS, "MXFP4": codec.MXFP4,
}

// The bounds of a row. The last dimension of a convolution's kernel is shorter, and so joins those before it.
const shortestRow, longestRow = 32, 1 << 20

// Describe takes a tensor whose bytes lie in a file.
func Describe(t format.Tensor) Tensor { return DescribeWith(t, nil) }

// leastGuessed is the size from which a guess is sure, and a delta may be found.
const leastGuessed = 16 << 10

// DescribeWith also goes by the tensor's first chunk, where floats may hide in a type that is unknown or holds raw bits.
func DescribeWith(t format.Tensor, first []byte) Tensor {
	if t.Encoding == format.Halved {
		t.DType = format.BFloat16
	}
	described := Tensor{Hint: cmp.Or(hints[t.DType], codec.Ints), Size: t.Size, columns: 1}
	mayHideFloats := t.DType.Width() == 0 || t.DType == format.Uint8 || t.DType == format.Uint16
	if described.Hint == codec.Ints && mayHideFloats && len(first) >= leastGuessed {
		described.Hint = codec.Guess(first)
	}
	for i := len(t.Shape) - 1; i > 0 && described.columns < shortestRow; i-- {
		described.columns *= min(t.Shape[i], longestRow+1)
	}
	unit, _ := described.Hint.Unit()
	if columns := described.columns; columns < shortestRow || columns > longestRow || columns%unit != 0 || described.count()%columns != 0 {
		described.columns = min(described.count(), longestRow)
	}
	return described
}

func (t Tensor) count() int64 { return t.Hint.CountIn(t.Size) }

func (t Tensor) rows() int64 { return t.count() / max(t.columns, 1) }

// HasSigns reports whether the tensor can find relatives of any type and order, and be found by them.
func (t Tensor) HasSigns() bool {
	return (t.Hint.IsFloat() || t.Hint.IsQuantized()) && t.count() >= leastSigned
}

// derivation returns how the tensor is made from one of the given type. head is for the orders that have one.
func (t Tensor) derivation(from codec.Hint, order codec.Order, head int64) codec.Derivation {
	d := codec.Derivation{From: from, To: t.Hint, Order: order, Rows: uint32(head)}
	if order == codec.Transposed {
		d.Rows = uint32(t.rows())
	}
	if d.NeedsColumns() {
		d.Columns = uint32(t.columns)
	}
	return d
}
