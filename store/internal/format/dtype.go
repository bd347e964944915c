package format

import (
	"fmt"
	"math"
	"math/bits"
)

// DType names an element type as NumPy, PyTorch and TVM do. A type that has
// no constant here keeps the name its container gave it.
type DType string

// The element types that containers have in common.
const (
	Bool           DType = "bool"
	Int8           DType = "int8"
	Int16          DType = "int16"
	Int32          DType = "int32"
	Int64          DType = "int64"
	Uint8          DType = "uint8"
	Uint16         DType = "uint16"
	Uint32         DType = "uint32"
	Uint64         DType = "uint64"
	Float16        DType = "float16"
	BFloat16       DType = "bfloat16"
	Float32        DType = "float32"
	Float64        DType = "float64"
	Float8E4M3     DType = "float8_e4m3fn"
	Float8E4M3FNUZ DType = "float8_e4m3fnuz"
	Float8E5M2     DType = "float8_e5m2"
	Float8E5M2FNUZ DType = "float8_e5m2fnuz"
	Float8E8M0     DType = "float8_e8m0fnu"
	Float8E3M4     DType = "float8_e3m4"
	Float8E4M3IEEE DType = "float8_e4m3"
	Float8E4M3B11  DType = "float8_e4m3b11fnuz"
	Complex64      DType = "complex64"
	Complex128     DType = "complex128"

	// Packed marks a region that its container has already compressed.
	Packed DType = "packed"
)

// Width is the size of one element in bytes, or 0 where that is unknown.
func (d DType) Width() int64 {
	switch d {
	case Bool, Int8, Uint8, Float8E4M3, Float8E4M3FNUZ, Float8E5M2, Float8E5M2FNUZ, Float8E8M0,
		Float8E3M4, Float8E4M3IEEE, Float8E4M3B11:
		return 1
	case Int16, Uint16, Float16, BFloat16:
		return 2
	case Int32, Uint32, Float32:
		return 4
	case Int64, Uint64, Float64, Complex64:
		return 8
	case Complex128:
		return 16
	}
	return 0
}

// ByteSize is the size of an array whose elements take width bytes. It is not
// ok if a dimension is negative or the product overflows.
func ByteSize(shape []int64, width int64) (size int64, ok bool) {
	size = width
	for _, dim := range shape {
		high, low := bits.Mul64(uint64(size), uint64(dim))
		if dim < 0 || high != 0 || low > math.MaxInt64 {
			return 0, false
		}
		size = int64(low)
	}
	return size, true
}

// PackedSize is the size of an array whose elements take a few bits each, with no gaps.
func PackedSize(shape []int64, bitsEach int64) (size int64, ok bool) {
	all, ok := ByteSize(shape, bitsEach)
	return all/8 + min(all%8, 1), ok
}

// CheckShape reports a tensor of the file at path whose size is not what its
// shape needs at width bytes an element. A width of 0 fits any size.
func CheckShape(path string, t Tensor, width int64) error {
	if len(t.Shape) > MaxRank {
		return PastLimit(path, "dimensions of a tensor", uint64(len(t.Shape)), MaxRank)
	}
	if size, ok := ByteSize(t.Shape, width); !ok || width > 0 && size != t.Size {
		return WrongSize(path, t)
	}
	return nil
}

// WrongSize reports a tensor whose size is not what its shape needs.
func WrongSize(path string, t Tensor) *Damage {
	return Damaged(path, "gives tensor %.200q %d bytes, which does not fit its shape %.200s", t.Name, t.Size, fmt.Sprint(t.Shape))
}
