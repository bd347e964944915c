package diff

import (
	"encoding/binary"
	"io"
	"math"

	"tensorfs/store/internal/format"
)

var le = binary.LittleEndian

// small decodes a float of the given field widths, but for its special values.
func small(bits uint16, exponentBits, mantissaBits uint, bias int) float64 {
	exponent, mantissa := int(bits>>mantissaBits)&(1<<exponentBits-1), int(bits)&(1<<mantissaBits-1)
	if exponent > 0 {
		mantissa |= 1 << mantissaBits
	}
	value := math.Ldexp(float64(mantissa), max(exponent, 1)-bias-int(mantissaBits))
	if bits>>(exponentBits+mantissaBits) != 0 {
		return -value
	}
	return value
}

func half(bits uint16) float64 {
	if bits&0x7c00 == 0x7c00 {
		return float64(math.Float32frombits(uint32(bits&0x8000)<<16 | 0x7f800000 | uint32(bits&0x3ff)))
	}
	return small(bits, 5, 10, 15)
}

func nanIf(isNaN bool, value float64) float64 {
	if isNaN {
		return math.NaN()
	}
	return value
}

var decoders = map[format.DType]func([]byte) float64{
	format.Float64:        func(b []byte) float64 { return math.Float64frombits(le.Uint64(b)) },
	format.Float32:        func(b []byte) float64 { return float64(math.Float32frombits(le.Uint32(b))) },
	format.BFloat16:       func(b []byte) float64 { return float64(math.Float32frombits(uint32(le.Uint16(b)) << 16)) },
	format.Float16:        func(b []byte) float64 { return half(le.Uint16(b)) },
	format.Float8E5M2:     func(b []byte) float64 { return half(uint16(b[0]) << 8) },
	format.Float8E4M3:     func(b []byte) float64 { return nanIf(b[0]&0x7f == 0x7f, small(uint16(b[0]), 4, 3, 7)) },
	format.Float8E4M3FNUZ: func(b []byte) float64 { return nanIf(b[0] == 0x80, small(uint16(b[0]), 4, 3, 8)) },
	format.Float8E5M2FNUZ: func(b []byte) float64 { return nanIf(b[0] == 0x80, small(uint16(b[0]), 5, 2, 16)) },
	format.Float8E8M0:     func(b []byte) float64 { return nanIf(b[0] == 0xff, math.Ldexp(1, int(b[0])-127)) },
}

// isFloat reports whether Compare can read dtype.
func isFloat(dtype format.DType) bool { return decoders[dtype] != nil }

// floatDifference sums up how two arrays differ.
type floatDifference struct {
	// Changed counts the elements that differ, and NotFinite those of them
	// that are NaN or infinite on a side, which the other figures leave out.
	Changed, NotFinite int64
	Largest            float64
	// Relative is the norm of the difference over the larger of the two norms.
	Relative float64
}

// compareFloats reads the given number of elements from each of a and b.
func compareFloats(a, b io.Reader, typeA, typeB format.DType, elements int64) (d floatDifference, err error) {
	const block = 1 << 16
	decodeA, decodeB, widthA, widthB := decoders[typeA], decoders[typeB], typeA.Width(), typeB.Width()
	bytesA, bytesB := make([]byte, min(block, elements)*widthA), make([]byte, min(block, elements)*widthB)
	var squaresA, squaresB, squares float64
	for ; elements > 0; elements -= block {
		n := min(block, elements)
		if _, err := io.ReadFull(a, bytesA[:n*widthA]); err != nil {
			return d, err
		}
		if _, err := io.ReadFull(b, bytesB[:n*widthB]); err != nil {
			return d, err
		}
		for i := range n {
			x, y := decodeA(bytesA[i*widthA:]), decodeB(bytesB[i*widthB:])
			differs := x != y && (!math.IsNaN(x) || !math.IsNaN(y))
			if differs {
				d.Changed++
			}
			if gap := math.Abs(x - y); gap <= math.MaxFloat64 {
				d.Largest, squares, squaresA, squaresB = max(d.Largest, gap), squares+gap*gap, squaresA+x*x, squaresB+y*y
			} else if differs {
				d.NotFinite++
			}
		}
	}
	if ratio := squares / max(squaresA, squaresB); ratio <= math.MaxFloat64 { // neither 0/0 nor an overflow
		d.Relative = math.Sqrt(ratio)
	}
	return d, nil
}
