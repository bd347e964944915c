package onnx

import (
	"encoding/binary"
	"errors"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"tensorfs/store/internal/format"
)

const (
	windowSize = 16 << 10
	// longestString is the longest name or path that is read.
	longestString = 4096
	// varintCost allows a file ten million fields. A node has about twenty.
	varintCost = 5
)

var errCut = errors.New("file ends within a message")

// field is one field of a protobuf message.
type field struct {
	number protowire.Number
	kind   protowire.Type
	// value is that of a varint; start and end give the payload of any other kind.
	value      uint64
	start, end int64
}

// is reports whether f is a string, message or packed list with that number.
// Protobuf takes a field of the wrong kind for an unknown one.
func (f field) is(number protowire.Number) bool {
	return f.number == number && f.kind == protowire.BytesType
}

func (f field) isVarint(number protowire.Number) bool {
	return f.number == number && f.kind == protowire.VarintType
}

// wire reads protobuf. After the first error, messages have no more fields.
// It spends on the varints that it decodes and the bytes that it keeps.
type wire struct {
	format.Window
	path string
	// claimed is the furthest end of any field, which lies past the end of a cut file.
	claimed int64
}

// varint returns the number at offset and the offset after it.
func (w *wire) varint(offset int64) (value uint64, next int64) {
	data := w.Peek(offset, binary.MaxVarintLen64)
	if w.Err != nil {
		return 0, offset
	}
	value, n := protowire.ConsumeVarint(data)
	if n < 0 && len(data) < binary.MaxVarintLen64 {
		w.claimed = max(w.claimed, w.Size+1)
		w.Fail(errCut)
	} else if n < 0 {
		w.malformed(offset)
	}
	w.Spend(varintCost)
	return value, offset + int64(max(n, 0))
}

func (w *wire) malformed(offset int64) {
	w.Fail(format.Damaged(w.path, "is malformed (invalid protobuf at byte %d)", offset))
}

// field reads the field at offset, which must end by limit.
func (w *wire) field(offset, limit int64) (f field) {
	tag, next := w.varint(offset)
	f.number, f.kind = protowire.DecodeTag(tag)
	var size uint64
	switch f.kind {
	case protowire.VarintType:
		f.value, next = w.varint(next)
	case protowire.BytesType:
		size, next = w.varint(next)
	case protowire.Fixed32Type:
		size = 4
	case protowire.Fixed64Type:
		size = 8
	default:
		w.malformed(offset)
	}
	if f.number < protowire.MinValidNumber || next > limit || size > uint64(limit-next) {
		w.malformed(offset)
		return field{}
	}
	f.start, f.end = next, next+int64(size)
	w.claimed = max(w.claimed, f.end)
	return f
}

// fields iterates over the message that is the payload of in.
func (w *wire) fields(in field) iter.Seq[field] {
	return w.between(in.start, in.end, in.end)
}

// topFields iterates over the whole file. Its last field may claim to run past the end.
func (w *wire) topFields() iter.Seq[field] {
	return w.between(0, w.Size, math.MaxInt64/2)
}

func (w *wire) between(start, end, limit int64) iter.Seq[field] {
	return func(yield func(field) bool) {
		for offset := start; offset < end; {
			f := w.field(offset, limit)
			if w.Err != nil || !yield(f) {
				return
			}
			offset = f.end
		}
	}
}

func (w *wire) text(f field) string {
	if f.end-f.start > longestString {
		w.Fail(format.ErrBeyond)
	}
	data := w.Peek(f.start, f.end-f.start)
	w.Spend(len(data))
	return string(data)
}
