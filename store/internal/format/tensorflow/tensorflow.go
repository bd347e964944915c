// Package tensorflow finds the tensors of TensorFlow's checkpoints and SavedModels:
// NAME.index places them in the files NAME.data-00000-of-00001 and so on.
package tensorflow

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/protobuf"
)

// Format is what TensorFlow calls a tensor bundle.
var Format = format.Format{
	Name:     "tensorflow",
	Optional: true,
	Match:    func(path string, _ []byte) bool { return strings.HasSuffix(path, indexSuffix) },
	Parse:    parse,
}

const (
	indexSuffix = ".index"
	// mostShards is all that five digits can number.
	mostShards = 99_999
)

var dataSuffix = regexp.MustCompile(`\.data-\d{5}-of-\d{5}$`)

// Stem returns the NAME of a file that is named as a checkpoint's data is.
func Stem(path string) (stem string, ok bool) {
	suffix := dataSuffix.FindString(path)
	return strings.TrimSuffix(path, suffix), suffix != ""
}

// The numbers of fields in tensor_bundle.proto and tensor_shape.proto.
const (
	headerShards    = 1
	headerBigEndian = 2

	entryType   = 1
	entryShape  = 2
	entryShard  = 3
	entryOffset = 4
	entrySize   = 5
	entrySlices = 7

	shapeDimension = 2
	dimensionSize  = 1
)

var dataTypes = map[uint64]format.DType{
	1: format.Float32, 2: format.Float64, 3: format.Int32, 4: format.Uint8, 5: format.Int16, 6: format.Int8,
	7: "string", 8: format.Complex64, 9: format.Int64, 10: format.Bool, 11: "qint8", 12: "quint8", 13: "qint32",
	14: format.BFloat16, 15: "qint16", 16: "quint16", 17: format.Uint16, 18: format.Complex128, 19: format.Float16,
	21: "variant", 22: format.Uint32, 23: format.Uint64, 24: format.Float8E5M2, 25: format.Float8E4M3,
	26: format.Float8E4M3FNUZ, 27: format.Float8E4M3B11, 28: format.Float8E5M2FNUZ,
}

// index is what has been read of NAME.index.
type index struct {
	shards    uint64
	bigEndian bool
	byShard   map[uint64][]format.Tensor
	// slices counts the slices of each tensor that was saved in pieces.
	slices map[string]int
}

func parse(dir format.Dir, path string, f format.File) ([]format.Part, error) {
	t := table{format.NewWindow(f, f.Size(), 0)}
	x := index{byShard: map[uint64][]format.Tensor{}, slices: map[string]int{}}
	count := 0
	for key, value := range t.entries() {
		r, ok := protobuf.NewReader(path, bytes.NewReader(value), int64(len(value))), true
		if len(key) == 0 {
			x.readHeader(r)
		} else {
			ok = x.readEntry(r, string(key))
		}
		if count++; !ok || r.Err != nil || r.Claimed > r.Size || count > format.MaxTensors {
			return nil, format.ErrBeyond
		}
	}
	if t.Err != nil || len(x.byShard) == 0 || x.shards > mostShards {
		return nil, t.Err
	}
	parts := []format.Part{{Path: path}}
	for shard := range x.shards {
		name := fmt.Sprintf("%s.data-%05d-of-%05d", strings.TrimSuffix(path, indexSuffix), shard, x.shards)
		part := format.Part{Path: name, Tensors: x.byShard[shard]}
		if _, found := slices.BinarySearch(dir.Paths(), name); !found && len(part.Tensors) == 0 {
			continue
		}
		if err := checkData(dir, path, part); err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return parts, nil
}

func (x *index) readHeader(r *protobuf.Reader) {
	for f := range r.TopFields() {
		if f.IsVarint(headerShards) {
			x.shards = f.Value
		} else if f.IsVarint(headerBigEndian) {
			x.bigEndian = f.Value == 1
		}
	}
}

// readEntry is not ok for an entry that no checkpoint would have.
func (x *index) readEntry(r *protobuf.Reader, key string) (ok bool) {
	t := format.Tensor{Name: key, Shape: []int64{}}
	var dataType, shard uint64
	for f := range r.TopFields() {
		switch {
		case f.IsVarint(entryType):
			dataType = f.Value
		case f.Is(entryShape):
			t.Shape = readShape(r, f)
		case f.IsVarint(entryShard):
			shard = f.Value
		case f.IsVarint(entryOffset):
			t.Offset = int64(f.Value)
		case f.IsVarint(entrySize):
			t.Size = int64(f.Value)
		case f.Is(entrySlices):
			return true // its bytes are those of its slices, which have entries of their own
		}
	}
	t.DType = cmp.Or(dataTypes[dataType], format.DType(fmt.Sprintf("tensorflow_type_%d", dataType)))
	// The key of a slice is a zero, the tensor's name, a zero and a one, and the slice's bounds.
	switch name, _, _ := strings.Cut(key[1:], "\x00\x01"); {
	case key[0] == 0:
		t.Name, t.Note = fmt.Sprintf("%s#%d", name, x.slices[name]), "is one slice of a larger tensor"
		x.slices[name]++
	case t.DType.Width() == 0:
		t.Note = fmt.Sprintf("has a dtype that only TensorFlow can lay out (%s)", t.DType)
	case x.bigEndian && t.DType.Width() > 1:
		t.Note = "is big-endian"
	}
	if t.Note != "" {
		t.Encoding = format.Irregular
	}
	x.byShard[shard] = append(x.byShard[shard], t)
	return shard < x.shards && t.Offset >= 0 && t.Size >= 0 && t.Offset+t.Size >= 0 && format.CheckShape("", t, t.DType.Width()) == nil
}

func readShape(r *protobuf.Reader, in protobuf.Field) []int64 {
	shape := []int64{}
	for dimension := range r.Fields(in) {
		if !dimension.Is(shapeDimension) {
			continue
		}
		var size uint64 // protobuf leaves out a zero
		for f := range r.Fields(dimension) {
			if f.IsVarint(dimensionSize) {
				size = f.Value
			}
		}
		shape = append(shape, int64(size))
	}
	return shape
}

// checkData reports a data file that is missing or too short.
func checkData(dir format.Dir, indexPath string, part format.Part) error {
	size, err := format.ListedSize(dir, part.Path, indexPath)
	if damage, missing := errors.AsType[*format.Damage](err); missing {
		damage.Mild = true // an index is small, and often outlives its data
	}
	var needed int64
	for _, t := range part.Tensors {
		needed = max(needed, t.Offset+t.Size)
	}
	if err == nil && needed > size {
		return format.Truncated(part.Path, size, needed)
	}
	return err
}
