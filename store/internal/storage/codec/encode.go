package codec

import (
	"crypto/subtle"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// An encoder holds the working memory for one frame at a time.
type encoder struct {
	workspace
	residual [FrameSize]byte
	planes   [FrameSize]byte
	spare    [spareSize]byte
	huffman  huffmanEncoder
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
	return &encoder{zstd: z}
}}

// appendAlone appends the method and body of a frame that needs no base. It lies at offset in its tensor.
func (e *encoder) appendAlone(dst, raw []byte, hint Hint, offset int64) []byte {
	hint = e.hintForFrame(raw, hint)
	l, _ := hint.layouts()
	start := len(dst)
	if hint.IsBlocks() {
		dst = orRaw(e.appendBlocks(dst, raw, hint, offset, nil, Bytes), start, raw)
	} else if hint == Bytes {
		dst = appendRaw(dst, raw)
	} else {
		dst = e.appendPlanes(append(dst, method(l, noPredictor)), raw, l)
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

func appendRaw(dst, raw []byte) []byte {
	return append(append(dst, method(planes1, noPredictor), rawPlane), raw...)
}

// orRaw replaces the frame at start, the last of dst, if it is larger than raw. Codes take a byte each before they are compressed.
func orRaw(dst []byte, start int, raw []byte) []byte {
	if len(dst)-start > len(raw) {
		return appendRaw(dst[:start], raw)
	}
	return dst
}

// quantizedFrames returns the encoder for the frames of raw, whose codes base predicts.
func (e *encoder) quantizedFrames(raw []byte, base Base) frameEncoder {
	length := 0
	if !base.To.IsBlocks() {
		length = e.chooseGroupLength(raw, e.predict(base, 0, min(len(raw), FrameSize)), base)
	}
	return func(dst, frame []byte, start int) []byte {
		source, offset := e.predict(base, start, len(frame)), base.Offset+int64(start)
		if base.To.IsBlocks() {
			return orRaw(e.appendBlocks(dst, frame, base.To, offset, source, base.From), len(dst), frame)
		}
		return orRaw(e.appendScaled(dst, frame, source, base.Derivation, offset, length), len(dst), frame)
	}
}

// appendDelta appends the method and body of a frame that is predicted from base.
func (e *encoder) appendDelta(dst, raw, base []byte, hint Hint, p predictor) []byte {
	_, l := hint.layouts()
	residual := e.residual[:len(raw)]
	if p == xorPredictor {
		subtle.XORBytes(residual, raw, base)
		return e.appendPlanes(append(dst, method(l, p)), residual, l)
	}
	shift := unusedLowBits(raw, l.width())
	difference(residual, raw, base, l.width(), shift)
	if b, ok := e.chooseBounds(residual, base, hint); ok {
		return orRaw(e.appendClasses(append(dst, method(l, classedPredictor), byte(shift)), residual, base, b), len(dst), raw)
	}
	return e.appendPlanes(append(dst, method(l, p), byte(shift)), residual, l)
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
