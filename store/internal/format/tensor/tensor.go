// Package tensor describes the tensors of a model and reads their bytes,
// whichever format holds them.
package tensor

import (
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/object"
)

// Tensor is a named array in a model.
type Tensor struct {
	Name string `json:"name"`
	// DType is NumPy's name, such as "bfloat16", or else the container's own.
	DType string  `json:"dtype"`
	Shape []int64 `json:"shape"`
	Bytes int64   `json:"bytes"`
	// ID identifies the bytes. It is nil for a tensor that has none of its own:
	// one that is compressed, or is a part of another.
	ID *object.ID `json:"id"`
	// File is the path of the file that holds or describes the tensor.
	File string `json:"file"`
	// Offset is where the bytes start in File, for an Encoding that is InFile.
	Offset   int64    `json:"offset"`
	Encoding Encoding `json:"encoding"`
	// Note says what is irregular about the tensor, or why it is absent.
	Note string `json:"note,omitempty"`
	// Placement is the device or mesh that it was saved from. If Pinned, a
	// restore without a target needs that very device.
	Placement string `json:"placement,omitempty"`
	Pinned    bool   `json:"pinned,omitempty"`
}

// Encoding says how a tensor's bytes relate to its values.
type Encoding string

// The encodings.
const (
	// Plain bytes are the values, little-endian and in row-major order.
	Plain Encoding = "plain"
	// Halved bytes are the upper halves of float32 values.
	Halved Encoding = "f32-to-bf16"
	// Compressed values must be decoded.
	Compressed Encoding = "compressed"
	// Irregular bytes make sense only in their container: quantized, strided, big-endian.
	Irregular Encoding = "irregular"
	// Absent values are named by a file but cannot be located.
	Absent Encoding = "absent"
)

// InFile reports whether a tensor so encoded is a range of its file.
func (e Encoding) InFile() bool { return e != Compressed && e != Absent }

var encodings = map[format.Encoding]Encoding{
	format.Plain: Plain, format.Halved: Halved, format.Compressed: Compressed, format.Irregular: Irregular, format.Absent: Absent,
}

// EmptyID is the ID of every tensor without elements. It needs no storing.
var EmptyID = object.KeyOf(object.KindSpan, object.Span{}.Encode()).ID

// Describe lists the tensors of a file. A tensor whose bytes are exactly one of spans gets
// that span's ID. spans may be nil.
func Describe(path string, tensors []format.Tensor, spans []object.Piece) []Tensor {
	cut := object.NewPieces(spans)
	described := make([]Tensor, len(tensors))
	for i, t := range tensors {
		described[i] = Tensor{
			Name: t.Name, DType: string(t.DType), Shape: append([]int64{}, t.Shape...), Bytes: t.Size, ID: idOf(t, cut),
			File: path, Offset: t.Offset, Encoding: encodings[t.Encoding], Note: t.Note, Placement: t.Placement, Pinned: t.Pinned,
		}
	}
	return described
}

func idOf(t format.Tensor, spans *object.Pieces) *object.ID {
	if !t.InFile() {
		return nil
	}
	if t.Size == 0 {
		return new(EmptyID)
	}
	if id, found := SpanOf(t, spans); found {
		return new(id)
	}
	return nil
}

// SpanOf finds the span that has exactly a tensor's bytes.
func SpanOf(t format.Tensor, spans *object.Pieces) (_ object.ID, found bool) {
	i := spans.Find(t.Offset)
	if !t.InFile() || i == len(spans.List) || spans.Starts[i] != t.Offset || spans.List[i].Size != t.Size {
		return object.ID{}, false
	}
	return spans.List[i].ID, true
}
