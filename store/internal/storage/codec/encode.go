package codec

import (
	"crypto/subtle"
	"sync"

	"github.com/klauspost/compress/huff0"
	"github.com/klauspost/compress/zstd"
)

// An encoder holds the working memory for one frame at a time.
type encoder struct {
	residual [FrameSize]byte
	planes   [FrameSize]byte
	spare    [spareSize]byte
	huff     huff0.Scratch
	zstd     *zstd.Encoder
	rival    []byte // a second encoding of the frame, to compare
	trial    []byte // an encoding made only to learn its size
}

var encoders = sync.Pool{New: func() any {
	z, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(FrameSize),
		zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true))
	if err != nil {
		panic(err) // the options are constants
	}
	return &encoder{zstd: z, huff: huff0.Scratch{Reuse: huff0.ReusePolicyNone}}
}}

// appendAlone appends the method and body of a frame that needs no base.
func (e *encoder) appendAlone(dst, raw []byte, hint Hint) []byte {
	hint = e.hintForFrame(raw, hint)
	l, _ := hint.layouts()
	start := len(dst)
	dst = append(dst, method(l, noPredictor))
	if hint == Bytes {
		dst = append(append(dst, rawPlane), raw...)
	} else {
		dst = e.appendPlanes(dst, raw, l)
	}
	size := len(dst) - start
	if suitsZstd(raw, hint, size) {
		e.rival = e.zstd.EncodeAll(raw, append(e.rival[:0], method(zstdLayout, noPredictor)))
		if worthDecoding(len(e.rival), size) {
			dst = append(dst[:start], e.rival...)
		}
	}
	return dst
}

// appendDelta appends the method and body of a frame that is predicted from base.
func (e *encoder) appendDelta(dst, raw, base []byte, hint Hint, p predictor) []byte {
	_, l := hint.layouts()
	dst = append(dst, method(l, p))
	residual := e.residual[:len(raw)]
	if p == xorPredictor {
		subtle.XORBytes(residual, raw, base)
	} else {
		shift := unusedLowBits(raw, l.width())
		dst = append(dst, byte(shift))
		difference(residual, raw, base, l.width(), shift)
	}
	return e.appendPlanes(dst, residual, l)
}

func (e *encoder) appendPlanes(dst, raw []byte, l layout) []byte {
	whole := len(raw) - len(raw)%l.width()
	planes := split(e.planes[:], raw[:whole], l, e.spare[:])
	for _, plane := range planes[:l.width()] {
		dst = e.appendPlane(dst, plane, e.spare[:], sparsePlane)
	}
	return append(dst, raw[whole:]...)
}

// worthDecoding reports whether a slower coding saves enough over a faster one.
func worthDecoding(slower, faster int) bool { return slower < faster-faster/40 }
