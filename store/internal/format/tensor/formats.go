package tensor

import (
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/archive"
	"tensorfs/store/internal/format/ctranslate2"
	"tensorfs/store/internal/format/flax"
	"tensorfs/store/internal/format/ggml"
	"tensorfs/store/internal/format/gguf"
	"tensorfs/store/internal/format/hdf5"
	"tensorfs/store/internal/format/numpy"
	"tensorfs/store/internal/format/onnx"
	"tensorfs/store/internal/format/orbax"
	"tensorfs/store/internal/format/safetensors"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/format/tensorflow"
	"tensorfs/store/internal/format/torch"
	"tensorfs/store/internal/format/tvm"
)

// Formats are tried in order: those whose manifests claim other files come first.
// One archive may lie in another, as a .keras file does in a tar.
var Formats = withArchives(withArchives(unpacked))

// withArchives returns the unpacked formats, followed by archives whose members have the inner formats.
func withArchives(inner []format.Format) []format.Format {
	return append(slices.Clone(unpacked), archive.Of(inner))
}

// unpacked are the formats that are also looked for inside an archive.
var unpacked = []format.Format{
	tvm.Format,
	orbax.Format,
	tensorflow.Format,
	safetensors.Format,
	gguf.Format,
	torch.Format,
	numpy.Format,
	onnx.Format,
	sets.Format,
	flax.Format,
	hdf5.Format,
	ggml.Format,
	ctranslate2.Format,
	torch.Pickled,
}

// WithinFile marks as absent the tensors that lie outside a file of the given size.
// That keeps a parser's mistake out of a layout, which would not decode with it.
func WithinFile(tensors []format.Tensor, size int64) []format.Tensor {
	tensors = slices.Clone(tensors)
	for i, t := range tensors {
		negative := t.Offset < 0 || t.Size < 0 || slices.ContainsFunc(t.Shape, func(dim int64) bool { return dim < 0 })
		if negative || t.InFile() && t.Size > size-t.Offset {
			tensors[i] = format.Tensor{Name: t.Name, DType: t.DType, Encoding: format.Absent, Note: "lies outside its file"}
		}
	}
	return tensors
}
