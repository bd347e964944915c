package diff

import (
	"encoding/binary"
	"io"
	"math"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/codec"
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

// decoders has the types that are compared as they are, with no codec.Hint.
var decoders = map[format.DType]func([]byte) float64{
	format.Float64:        func(b []byte) float64 { return math.Float64frombits(le.Uint64(b)) },
	format.Float8E5M2:     func(b []byte) float64 { return half(uint16(b[0]) << 8) },
	format.Float8E4M3:     func(b []byte) float64 { return nanIf(b[0]&0x7f == 0x7f, small(uint16(b[0]), 4, 3, 7)) },
	format.Float8E4M3FNUZ: func(b []byte) float64 { return nanIf(b[0] == 0x80, small(uint16(b[0]), 4, 3, 8)) },
	format.Float8E5M2FNUZ: func(b []byte) float64 { return nanIf(b[0] == 0x80, small(uint16(b[0]), 5, 2, 16)) },
	format.Float8E8M0:     func(b []byte) float64 { return nanIf(b[0] == 0xff, math.Ldexp(1, int(b[0])-127)) },
}

// decoder turns some of a tensor's bytes into values.
type decoder struct {
	sizeOf func(count int64) int64
	decode func(dst []float64, raw []byte)
}

// read fills dst from r, by way of room.
func (d decoder) read(dst []float64, r io.Reader, room []byte) error {
	raw := room[:d.sizeOf(int64(len(dst)))]
	_, err := io.ReadFull(r, raw)
	if err == nil {
		d.decode(dst, raw)
	}
	return err
}

// hintDecoder also puts rows in an order, for which it must be given whole heads.
func hintDecoder(hint codec.Hint, how codec.Derivation) decoder {
	how.From, how.To = hint, hint
	return decoder{hint.SizeOf, func(dst []float64, raw []byte) {
		for i, x := range (codec.Base{Derivation: how, Source: raw}).Values(0, len(raw)) {
			dst[i] = float64(x)
		}
	}}
}

func floatDecoder(dtype format.DType) (decoder, bool) {
	decode, width := decoders[dtype], dtype.Width()
	if hint := relative.Describe(format.Tensor{DType: dtype}).Hint; hint.IsFloat() && hint.SizeOf(1) == width {
		return hintDecoder(hint, codec.Derivation{}), true
	}
	return decoder{func(count int64) int64 { return count * width }, func(dst []float64, raw []byte) {
		for i := range dst {
			dst[i] = decode(raw[int64(i)*width:])
		}
	}}, decode != nil
}

// floatDifference sums up how two arrays differ.
type floatDifference struct {
	// Changed counts the elements that differ, and NotFinite those of them
	// that are NaN or infinite on a side, which the other figures leave out.
	Changed, NotFinite int64
	Largest            float64
	// Relative is the norm of the difference over the larger of the two norms.
	Relative float64
}

// compareFloats reads the given number of elements from each of a and b, step at a time.
func compareFloats(a, b io.Reader, decoderA, decoderB decoder, elements, step int64) (d floatDifference, err error) {
	step = min(step, elements)
	bytesA, bytesB := make([]byte, decoderA.sizeOf(step)), make([]byte, decoderB.sizeOf(step))
	valuesA, valuesB := make([]float64, step), make([]float64, step)
	sums := squares{scale: 0x1p1000}
	for ; elements > 0; elements -= step {
		n := min(step, elements)
		if err := decoderA.read(valuesA[:n], a, bytesA); err != nil {
			return d, err
		}
		if err := decoderB.read(valuesB[:n], b, bytesB); err != nil {
			return d, err
		}
		for i, x := range valuesA[:n] {
			y := valuesB[i]
			differs := x != y && (!math.IsNaN(x) || !math.IsNaN(y))
			if differs {
				d.Changed++
			}
			if gap := math.Abs(x - y); gap <= math.MaxFloat64 {
				d.Largest = max(d.Largest, gap)
				sums.add(x, y)
			} else if differs {
				d.NotFinite++
			}
		}
	}
	if larger := max(sums.a, sums.b); larger > 0 {
		d.Relative = math.Sqrt(sums.gaps / larger)
	}
	return d, nil
}

// squares sums those of two arrays and of their difference. scale brings
// the largest value near 1, as the square of a float64 may not fit into one.
type squares struct{ a, b, gaps, scale float64 }

func (s *squares) add(x, y float64) {
	if math.Abs(x*s.scale) > 1 || math.Abs(y*s.scale) > 1 {
		_, exponent := math.Frexp(max(math.Abs(x), math.Abs(y)))
		scale := math.Ldexp(1, -exponent)
		by := scale / s.scale
		*s = squares{s.a * by * by, s.b * by * by, s.gaps * by * by, scale}
	}
	x, y = x*s.scale, y*s.scale
	s.a += x * x
	s.b += y * y
	s.gaps += (x - y) * (x - y)
}
