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

// Hint says what the raw bytes are. It affects size and speed, never correctness.
type Hint uint8

// The hints.
const (
	Bytes  Hint = iota // anything: text, headers, unknown files
	Packed             // compressed already
	Ints               // integers and quantized blocks
	BF16
	F16
	F32
	F64
	F8E4M3
	F8E5M2
)

// ErrCorrupt means that an encoding does not decode to the bytes it was made from.
var ErrCorrupt = errors.New("checksum mismatch")

var errSelfCheck = errors.New("freshly compressed data does not decode to its input: test this machine's memory, or report a bug")

// Encode appends the encoding of raw to dst, after decoding and comparing it.
func Encode(dst []byte, id [32]byte, raw []byte, hint Hint) ([]byte, error) {
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	return e.appendObject(dst, id, raw, hint, nil, nil)
}

// EncodeAgainst is Encode, except that it gives a delta against base, which
// is as long as raw, where a sample promises to save a tenth or more.
func EncodeAgainst(dst []byte, id [32]byte, raw []byte, hint Hint, base []byte) (encoded []byte, isDelta bool, err error) {
	if len(base) != len(raw) {
		return dst, false, fmt.Errorf("a base of %d bytes cannot serve an object of %d", len(base), len(raw))
	}
	e := encoders.Get().(*encoder)
	defer encoders.Put(e)
	var plan []predictor
	if len(raw) <= maxSize {
		plan = e.planDelta(raw, hint, base)
	}
	encoded, err = e.appendObject(dst, id, raw, hint, base, plan)
	return encoded, plan != nil && err == nil, err
}

// Decode appends the object that encoded holds to dst. For a delta, base is
// the base's raw bytes; otherwise it is ignored. On error dst keeps its length.
func Decode(dst []byte, id [32]byte, encoded, base []byte) ([]byte, error) {
	t, err := viewTable(encoded)
	if err != nil || t.encodedSize() != len(encoded) {
		return dst, ErrCorrupt
	}
	if len(base) != t.Size {
		base = nil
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
		if err := t.DecodeFrame(out[len(out):len(out)+n], id, i, encoded[start:end], frameOf(base, i)); err != nil {
			return dst, err
		}
		out = out[:len(out)+n]
	}
	return out, nil
}

// appendObject encodes raw. plan has one predictor a frame, or is nil.
func (e *encoder) appendObject(dst []byte, id [32]byte, raw []byte, hint Hint, base []byte, plan []predictor) ([]byte, error) {
	if len(raw) > maxSize {
		return dst, fmt.Errorf("an object of %d bytes is over the limit of 1 GiB", len(raw))
	}
	out := append(dst, make([]byte, TableBound(len(raw)))...)
	for i := range frameCount(len(raw)) {
		frame := frameOf(raw, i)
		out = le.AppendUint32(out, checksum(id, i, frame))
		if plan == nil || plan[i] == noPredictor {
			out = e.appendAlone(out, frame, hint)
		} else {
			out = e.appendDelta(out, frame, frameOf(base, i), hint, plan[i])
		}
		putFrameEnd(out[len(dst):], i)
	}
	sealTable(out[len(dst):], len(raw))
	if plan == nil {
		base = nil
	}
	if !e.decodesTo(out[len(dst):], id, raw, base) {
		return dst, errSelfCheck
	}
	return out, nil
}

func (e *encoder) decodesTo(encoded []byte, id [32]byte, raw, base []byte) bool {
	t, err := viewTable(encoded)
	if err != nil || t.Size != len(raw) || t.encodedSize() != len(encoded) {
		return false
	}
	for i := range frameCount(t.Size) {
		want := frameOf(raw, i)
		got := e.residual[:len(want)]
		start, end := t.Frame(i)
		if t.DecodeFrame(got, id, i, encoded[start:end], frameOf(base, i)) != nil || !bytes.Equal(got, want) {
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
