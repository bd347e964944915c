package codec

import "tensorfs/store/internal/storage/quant"

// A Cast turns floats of one type into those of another, so that a tensor can be
// predicted from its copy in another precision. Its values go on disk.
//
// Each is defined for every bit pattern, but need only be right for the usual
// ones: what differs from a prediction is stored.
type Cast uint8

// The casts. Rounding is to nearest, with ties to even.
const (
	NoCast Cast = iota
	RoundToBF16
	TruncateToBF16
	RoundToF16
	TruncateToF16
	WidenBF16
	WidenF16
	castCount
)

// IsValid reports whether c is one of the casts, or NoCast.
func (c Cast) IsValid() bool { return c < castCount }

// Widens reports whether c makes f32.
func (c Cast) Widens() bool { return c == WidenBF16 || c == WidenF16 }

// widening returns the cast from bf16 or f16 to f32.
func widening(from Hint) Cast {
	if from == BF16 {
		return WidenBF16
	}
	return WidenF16
}

// SourceSize returns how many bytes c turns into size.
func (c Cast) SourceSize(size int64) int64 {
	switch {
	case c == NoCast:
		return size
	case c.Widens():
		return size / 2
	}
	return size * 2
}

// Source is a type from which tensors of another are made, and the casts that may have done it.
type Source struct {
	Hint  Hint
	Casts []Cast
}

// Sources lists the types that a tensor with this hint may be a cast of.
func (h Hint) Sources() []Source {
	switch h {
	case BF16:
		return []Source{{F32, []Cast{RoundToBF16, TruncateToBF16}}}
	case F16:
		return []Source{{F32, []Cast{RoundToF16, TruncateToF16}}}
	case F32:
		return []Source{{BF16, []Cast{WidenBF16}}, {F16, []Cast{WidenF16}}}
	}
	return nil
}

// Apply fills dst from src, as far as both have whole elements. It returns how many bytes of dst that was.
func (c Cast) Apply(dst, src []byte) (n int) {
	if c.Widens() {
		n = min(len(dst)/4, len(src)/2) * 4
	} else {
		n = min(len(dst)/2, len(src)/4) * 2
	}
	done := castVector(c, dst[:n], src)
	dst, src = dst[done:], src[c.SourceSize(int64(done)):]
	switch c {
	case RoundToBF16:
		toBF16(dst, src, 1)
	case TruncateToBF16:
		toBF16(dst, src, 0)
	case RoundToF16:
		toF16(dst, src, 1)
	case TruncateToF16:
		toF16(dst, src, 0)
	case WidenBF16:
		for ; len(dst) >= 4 && len(src) >= 2; dst, src = dst[4:], src[2:] {
			le.PutUint32(dst, uint32(le.Uint16(src))<<16)
		}
	case WidenF16:
		for ; len(dst) >= 4 && len(src) >= 2; dst, src = dst[4:], src[2:] {
			le.PutUint32(dst, quant.WidenF16(le.Uint16(src)))
		}
	default:
		return copy(dst, src)
	}
	return n
}

// shiftDown drops n bits of x. It rounds if round is 1, and truncates if that is 0.
func shiftDown(x, n, round uint32) uint32 {
	return (x + round*(1<<(n-1)-1+x>>n&1)) >> n
}

func toBF16(dst, src []byte, round uint32) {
	for ; len(dst) >= 2 && len(src) >= 4; dst, src = dst[2:], src[4:] {
		le.PutUint16(dst, uint16(shiftDown(le.Uint32(src), 16, round)))
	}
}

const (
	f16Infinity = 0x7c00
	// rebias is the difference between the exponents of one number in f32 and in f16.
	rebias = 127 - 15
)

func toF16(dst, src []byte, round uint32) {
	for ; len(dst) >= 2 && len(src) >= 4; dst, src = dst[2:], src[4:] {
		x := le.Uint32(src)
		magnitude := x &^ (1 << 31)
		var half uint32
		switch exponent := magnitude >> 23; {
		case exponent > rebias:
			half = min(shiftDown(magnitude-rebias<<23, 13, round), f16Infinity)
		case exponent >= rebias-10: // a subnormal
			half = shiftDown(magnitude&(1<<23-1)|1<<23, rebias+14-exponent, round)
		}
		le.PutUint16(dst, uint16(x>>16&0x8000|half))
	}
}
