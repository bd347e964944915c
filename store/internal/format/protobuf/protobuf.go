// Package protobuf walks the fields of protobuf messages, and reads no payload that it is not asked for.
package protobuf

import (
	"encoding/binary"
	"io"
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

// Field is one field of a protobuf message.
type Field struct {
	Number protowire.Number
	Kind   protowire.Type
	// Value is that of a varint; Start and End give the payload of any other kind.
	Value      uint64
	Start, End int64
}

// Is reports whether f is a string, message or packed list with that number.
// Protobuf takes a field of the wrong kind for an unknown one.
func (f Field) Is(number protowire.Number) bool {
	return f.Number == number && f.Kind == protowire.BytesType
}

// IsVarint reports whether f is an integer with that number.
func (f Field) IsVarint(number protowire.Number) bool {
	return f.Number == number && f.Kind == protowire.VarintType
}

// Reader reads protobuf. After the first error, messages have no more fields.
// It spends on the varints that it decodes and the bytes that it keeps.
type Reader struct {
	format.Window
	Path string
	// Claimed is the furthest end of any field, which lies past the end of a cut file.
	Claimed int64
}

// NewReader reads the size bytes of file. Its errors name path.
func NewReader(path string, file io.ReaderAt, size int64) *Reader {
	return &Reader{Window: format.NewWindow(file, size, windowSize), Path: path}
}

// Varint returns the number at offset and the offset after it.
func (r *Reader) Varint(offset int64) (value uint64, next int64) {
	data := r.Peek(offset, binary.MaxVarintLen64)
	if r.Err != nil {
		return 0, offset
	}
	value, n := protowire.ConsumeVarint(data)
	if n < 0 && len(data) < binary.MaxVarintLen64 {
		r.Claimed = max(r.Claimed, r.Size+1)
		r.Fail(format.ErrCut)
	} else if n < 0 {
		r.malformed(offset)
	}
	r.Spend(varintCost)
	return value, offset + int64(max(n, 0))
}

func (r *Reader) malformed(offset int64) {
	r.Fail(format.Damaged(r.Path, "is malformed (invalid protobuf at byte %d)", offset))
}

// field reads the field at offset, which must end by limit.
func (r *Reader) field(offset, limit int64) (f Field) {
	tag, next := r.Varint(offset)
	f.Number, f.Kind = protowire.DecodeTag(tag)
	var size uint64
	switch f.Kind {
	case protowire.VarintType:
		f.Value, next = r.Varint(next)
	case protowire.BytesType:
		size, next = r.Varint(next)
	case protowire.Fixed32Type:
		size = 4
	case protowire.Fixed64Type:
		size = 8
	default:
		r.malformed(offset)
	}
	if f.Number < protowire.MinValidNumber || next > limit || size > uint64(limit-next) {
		r.malformed(offset)
		return Field{}
	}
	f.Start, f.End = next, next+int64(size)
	r.Claimed = max(r.Claimed, f.End)
	return f
}

// Fields iterates over the message that is the payload of in.
func (r *Reader) Fields(in Field) iter.Seq[Field] {
	return r.between(in.Start, in.End, in.End)
}

// TopFields iterates over the whole file. Its last field may claim to run past the end.
func (r *Reader) TopFields() iter.Seq[Field] {
	return r.between(0, r.Size, math.MaxInt64/2)
}

func (r *Reader) between(start, end, limit int64) iter.Seq[Field] {
	return func(yield func(Field) bool) {
		for offset := start; offset < end; {
			f := r.field(offset, limit)
			if r.Err != nil || !yield(f) {
				return
			}
			offset = f.End
		}
	}
}

// Text returns the payload of a field that is a name or a path.
func (r *Reader) Text(f Field) string {
	if f.End-f.Start > longestString {
		r.Fail(format.ErrBeyond)
	}
	data := r.Peek(f.Start, f.End-f.Start)
	r.Spend(len(data))
	return string(data)
}
