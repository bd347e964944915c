// Package format finds where tensors lie in checkpoint files and what they are.
//
// A format never rewrites bytes. The store keeps every byte of a file whatever
// a format says of it, so a parser's mistake can cost deduplication but not data.
package format

import "io"

// Dir is the set of regular files that make up one model.
type Dir interface {
	// Paths lists the files, slash-separated and sorted.
	Paths() []string
	// Open fails with fs.ErrNotExist for any path that Paths does not list.
	Open(path string) (File, error)
}

// File is one file of a Dir.
type File interface {
	io.ReaderAt
	io.Closer
	Size() int64
}

// HeadSize is the most that Format.Match sees of a file.
const HeadSize = 128

// Format is one container format.
type Format struct {
	Name string

	// Optional is set for a format that also holds data sets, or is never converted. A file that would take the
	// model past MaxTensors is then stored as plain bytes.
	Optional bool

	// Match reports whether Parse should see the file that starts with head.
	Match func(path string, head []byte) bool

	// Parse describes f, the file at path, and any other file of dir that f
	// is the manifest of. It returns no parts or ErrBeyond for a file that it
	// does not understand, and a *Damage for one that is certainly its own and broken.
	// Any other error is a failure to read.
	Parse func(dir Dir, path string, f File) ([]Part, error)

	// Review, if set, checks the model as a whole once every file has been parsed.
	Review func(dir Dir, parts map[string]Part) ([]*Damage, error)

	// Describe, if set, reads a manifest that has none of its data beside it.
	// It tells by content, and returns no parts for any other file.
	Describe func(path string, f File) ([]Part, error)

	// Surplus, if set, reports whether f holds data that Parse did not describe, such as
	// a second save. The last tensor that Parse has found in f ends at offset end.
	// A format needs none if it accounts for every byte, or a manifest says which ones count.
	Surplus func(f File, end int64) (bool, error)

	// Decode, if set, writes the values of t, a tensor of the part at path
	// whose Encoding is Compressed, to w: little-endian, in row-major order.
	Decode func(w io.Writer, dir Dir, path string, t Tensor) error
}

// Part is what a format knows of one file.
type Part struct {
	Path   string
	Format string // filled in by Examine
	// Tensors may overlap, as tied tensors and views of one storage do.
	Tensors []Tensor
	// Regions are payloads to store on their own besides the tensors. Where
	// the two overlap, the region decides the cut.
	Regions []Region
	// MD5 is the file's digest in hex, where a manifest states one.
	MD5 string
}

// Region is a range of a file that is stored as one tensor payload.
type Region struct {
	Offset, Size int64
	// DType chooses the compression.
	DType DType
}

// Tensor is one named array.
type Tensor struct {
	Name  string
	DType DType
	Shape []int64 // outermost dimension first; empty for a scalar

	// Offset and Size give the bytes in the part's file. A Compressed or
	// Absent tensor has none of its own: Size is that of its values.
	Offset, Size int64
	Encoding     Encoding

	// Note says why an Irregular or Absent tensor is so, as words that follow
	// its name: "is a strided view", "is quantized (Q4_K)".
	Note string
	// Placement is the device or mesh that the tensor was saved from.
	Placement string
	// Pinned is set when a restore needs a device named in Placement.
	Pinned bool
}

// Encoding says how a tensor's bytes relate to its values. The numbers are
// part of the store format.
type Encoding uint8

const (
	// Plain bytes are the values, little-endian and in row-major order.
	Plain Encoding = iota
	// Halved bytes are the upper halves of float32 values: TVM's f32-to-bf16.
	Halved
	// Compressed values come from Format.Decode.
	Compressed
	// Irregular bytes hold the values in a way that only their container can express.
	Irregular
	// Absent values are named by the file but cannot be located.
	Absent
)

// InFile reports whether Offset and Size name bytes of the part's file.
func (t Tensor) InFile() bool {
	return t.Encoding != Compressed && t.Encoding != Absent
}
