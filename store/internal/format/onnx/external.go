package onnx

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strconv"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/protobuf"
)

// place is where a tensor's external data lies, as the model spells it.
type place struct{ location, offset, length string }

type externalTensor struct {
	format.Tensor
	place
}

// readPlace reads one entry of external_data.
func (m *model) readPlace(in protobuf.Field, p *place) {
	var key, value string
	for f := range m.Fields(in) {
		if f.Is(1) {
			key = m.Text(f)
		} else if f.Is(2) {
			value = m.Text(f)
		}
	}
	switch key {
	case "location":
		p.location = value
	case "offset":
		p.offset = value
	case "length":
		p.length = value
	}
}

// dataFile is one file of external data.
type dataFile struct {
	part int // its index among the parts
	size int64
	// needed is the end of its last tensor.
	needed int64
}

// withExternal returns the model's own part, followed by one for each data file.
func withExternal(dir format.Dir, own format.Part, tensors []externalTensor) ([]format.Part, error) {
	parts := []format.Part{own}
	files := map[string]*dataFile{}
	for _, tensor := range tensors {
		if tensor.location == "" {
			return nil, format.Damaged(own.Path, "does not say where tensor %q lies", tensor.Name)
		}
		path, err := format.Sibling(own.Path, tensor.location)
		if err != nil {
			return nil, err
		}
		file := files[path]
		if file == nil {
			file = &dataFile{}
			if file.size, err = format.ListedSize(dir, path, own.Path); err != nil {
				return nil, err
			}
			if files[path] = file; path != own.Path {
				file.part = len(parts)
				parts = append(parts, format.Part{Path: path})
			}
		}
		if err := tensor.locate(own.Path, file.size); err != nil {
			return nil, err
		}
		file.needed = max(file.needed, tensor.Offset+tensor.Size)
		parts[file.part].Tensors = append(parts[file.part].Tensors, tensor.Tensor)
	}
	for _, part := range parts {
		if file := files[part.Path]; file != nil && file.needed > file.size {
			return nil, format.Truncated(part.Path, file.size, file.needed)
		}
	}
	return parts, nil
}

// DataFiles returns the paths of a model's external data.
func DataFiles(path string, f format.File) ([]string, error) {
	m := readModel(path, f)
	if errors.Is(m.Err, format.ErrBeyond) {
		return nil, errors.New("too many fields or too long a name")
	} else if m.Err != nil {
		return nil, m.Err
	}
	files := map[string]bool{}
	for _, tensor := range m.external {
		file, err := format.Sibling(path, tensor.location)
		if err != nil {
			return nil, err
		}
		files[file] = true
	}
	return slices.Sorted(maps.Keys(files)), nil
}

// locate applies the offset and length. Without a length, or with one of 0, the shape decides, or else the end of the file.
func (t *externalTensor) locate(manifest string, fileSize int64) error {
	const bits = 62 // so that the two can be added
	offset, offsetErr := strconv.ParseUint(cmp.Or(t.offset, "0"), 10, bits)
	length, lengthErr := strconv.ParseUint(cmp.Or(t.length, "0"), 10, bits)
	if offsetErr != nil || lengthErr != nil || t.Size>>bits != 0 {
		return format.Damaged(manifest, "gives tensor %q an impossible place (offset %q, length %q)", t.Name, t.offset, t.length)
	}
	size := cmp.Or(int64(length), t.Size)
	if size == 0 && t.DType.Width() == 0 && t.length == "" {
		size = max(fileSize-int64(offset), 0)
	}
	if size == 0 {
		offset = min(offset, uint64(fileSize))
	}
	return setRange(manifest, &t.Tensor, int64(offset), size)
}
