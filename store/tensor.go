package store

import (
	"fmt"
	"io"

	"tensorfs/store/internal/format/tensor"
)

type (
	// Tensor is a named array in a model: its DType and Shape, its ID, and
	// where in which File it lies.
	Tensor = tensor.Tensor
	// Encoding says how a tensor's bytes relate to its values. Its InFile method
	// reports whether a tensor so encoded is a range of its file.
	Encoding = tensor.Encoding
)

// The encodings.
const (
	// Plain bytes are the values, little-endian and in row-major order.
	Plain = tensor.Plain
	// Halved bytes are the upper halves of float32 values.
	Halved = tensor.Halved
	// Compressed values must be decoded; see [Tree.WriteValues].
	Compressed = tensor.Compressed
	// Irregular bytes make sense only in their container: quantized, strided, big-endian.
	Irregular = tensor.Irregular
	// Absent values are named by a file but cannot be located.
	Absent = tensor.Absent
)

// Tensors lists the tensors of every file, in the order of paths and then of each file's own table.
func (t *Tree) Tensors() []Tensor { return t.tree.Tensors() }

// WriteValues writes the values of one of the tree's Plain or Compressed
// tensors to w, little-endian and in row-major order.
func (t *Tree) WriteValues(w io.Writer, which Tensor) error {
	if which.Encoding != Plain && which.Encoding != Compressed {
		return fmt.Errorf("tensor %q is %s, so its values cannot be read", which.Name, which.Encoding)
	}
	entry, _ := t.Entry(which.File)
	return tensor.Write(w, t.tree.Dir(), entry.Format, which)
}
