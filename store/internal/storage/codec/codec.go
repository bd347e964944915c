// Package codec compresses objects into frames that decode alone.
//
// docs/codec.md gives the byte format. Everything here is safe for concurrent
// use. No dst may overlap another argument.
package codec

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
)

// FrameSize is the number of raw bytes in every frame but the last.
const FrameSize = 128 << 10

const maxSize = 1 << 30

// ErrCorrupt means that an encoding does not decode to the bytes it was made from.
var ErrCorrupt = errors.New("checksum mismatch")

var errSelfCheck = errors.New("freshly compressed data does not decode to its input: test this machine's memory, or report a bug")

func tooLarge(raw []byte) error {
	return fmt.Errorf("an object of %d bytes is over the limit of 1 GiB", len(raw))
}

// Encode appends the encoding of raw to dst, after decoding and comparing it.
func Encode(dst []byte, id [32]byte, raw []byte, hint Hint) ([]byte, error) {
	return EncodeAt(dst, id, raw, hint, 0)
}

// EncodeAt is Encode for bytes that lie at offset in their tensor, which tells where blocks start.
func EncodeAt(dst []byte, id [32]byte, raw []byte, hint Hint, offset int64) ([]byte, error) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	return e.appendObject(dst, id, raw, Base{}, func(dst, frame []byte, start int) []byte {
		return e.appendAlone(dst, frame, hint, offset+int64(start))
	})
}

// EncodeAgainst is EncodeAt, except that it gives a delta against base where that saves a tenth or more.
func EncodeAgainst(dst []byte, id [32]byte, raw []byte, hint Hint, base Base) (encoded []byte, isDelta bool, err error) {
	if len(raw) > maxSize {
		return dst, false, tooLarge(raw)
	}
	if !base.Fits(len(raw)) {
		return dst, false, fmt.Errorf("a base of %d bytes cannot serve an object of %d", len(base.Source), len(raw))
	}
	if base.To.IsQuantized() {
		return encodeQuantized(dst, id, raw, base)
	}
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	prediction := e.predict(base, 0, len(raw))
	plan := e.planDelta(raw, hint, prediction)
	if plan == nil {
		encoded, err = EncodeAt(dst, id, raw, hint, base.Offset)
		return encoded, false, err
	}
	encoded, err = e.appendObject(dst, id, raw, base, func(dst, frame []byte, start int) []byte {
		if p := plan[start/FrameSize]; p != noPredictor {
			return e.appendDelta(dst, frame, prediction[start:][:len(frame)], hint, p)
		}
		return e.appendAlone(dst, frame, hint, 0)
	})
	return encoded, err == nil, err
}

func encodeQuantized(dst []byte, id [32]byte, raw []byte, base Base) (encoded []byte, isDelta bool, err error) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	encoded, err = e.appendObject(dst, id, raw, base, e.quantizedFrames(raw, base))
	size := len(encoded) - len(dst)
	if err != nil || size < len(raw)/8 { // only codes that are nearly all alike take so little alone
		return encoded, err == nil, err
	}
	alone, err := EncodeAt(e.trial[:0], id, raw, base.To, base.Offset)
	if e.trial = alone; err != nil || float64(size) > maxDeltaShare*float64(len(alone)) {
		return append(encoded[:len(dst)], alone...), false, err
	}
	return encoded, true, nil
}

// Decode appends the object that encoded holds to dst. base is ignored
// unless that is a delta. On error dst keeps its length.
func Decode(dst []byte, id [32]byte, encoded []byte, base Base) ([]byte, error) {
	t, err := viewTable(encoded)
	if err != nil || t.encodedSize() != len(encoded) {
		return dst, ErrCorrupt
	}
	out := dst
	for i := range frameCount(t.Size) {
		done := i * FrameSize
		n := min(FrameSize, t.Size-done)
		if cap(out)-len(out) < n {
			// The stated size is believed only as fast as frames bear it out.
			out = slices.Grow(out, min(t.Size-done, max(8*FrameSize, 3*done)))
		}
		start, end := t.Frame(i)
		if err := t.DecodeFrame(out[len(out):len(out)+n], id, i, encoded[start:end], base); err != nil {
			return dst, err
		}
		out = out[:len(out)+n]
	}
	return out, nil
}

// frameEncoder appends the method and body of the frame at start in its object.
type frameEncoder func(dst, frame []byte, start int) []byte

func (e *encoder) appendObject(dst []byte, id [32]byte, raw []byte, base Base, appendFrame frameEncoder) ([]byte, error) {
	if len(raw) > maxSize {
		return dst, tooLarge(raw)
	}
	out := append(dst, make([]byte, TableBound(len(raw)))...)
	for i := range frameCount(len(raw)) {
		frame := frameOf(raw, i)
		out = appendFrame(le.AppendUint32(out, checksum(id, i, frame)), frame, i*FrameSize)
		putFrameEnd(out[len(dst):], i)
	}
	sealTable(out[len(dst):], len(raw))
	if !e.decodesTo(out[len(dst):], id, raw, base) {
		return dst, errSelfCheck
	}
	return out, nil
}

func (e *encoder) decodesTo(encoded []byte, id [32]byte, raw []byte, base Base) bool {
	t, err := viewTable(encoded)
	if err != nil || t.Size != len(raw) || t.encodedSize() != len(encoded) {
		return false
	}
	for i := range frameCount(t.Size) {
		want := frameOf(raw, i)
		got := e.residual[:len(want)]
		start, end := t.Frame(i)
		if t.DecodeFrame(got, id, i, encoded[start:end], base) != nil || !bytes.Equal(got, want) {
			return false
		}
	}
	return true
}

func frameCount(size int) int { return (size + FrameSize - 1) / FrameSize }

// frameOf returns the raw bytes of frame i, or none past the end.
func frameOf(raw []byte, i int) []byte {
	return raw[min(len(raw), i*FrameSize):min(len(raw), (i+1)*FrameSize)]
}
