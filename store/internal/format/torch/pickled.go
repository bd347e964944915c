package torch

import (
	"errors"
	"io"
	"slices"
	"strconv"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/torch/pickle"
)

// Pickled is what pickle.dump and joblib.dump write of tensors and arrays, whose bytes lie within the pickle.
// A file that cannot be read is never damage, as anything may have been pickled.
var Pickled = format.Format{
	Name:     "pickle",
	Optional: true,
	Match:    func(_ string, head []byte) bool { return firstOpcodes(head) != nil },
	Parse:    parsePickled,
}

// leastMeanSize tells weights from a data set of many small arrays, which compress better together than apart.
const leastMeanSize = 4096

// pickledFile implements pickle.Observer.
type pickledFile struct {
	format.File
	storages []*storage
	// read has what each storage's bytes have given, as the memo can repeat them cheaply.
	read map[int64]*pickle.Persistent
}

func parsePickled(_ format.Dir, file string, f format.File) ([]format.Part, error) {
	found := &pickledFile{File: f, read: map[int64]*pickle.Persistent{}}
	part, err := found.parse(file)
	if _, damaged := errors.AsType[*format.Damage](err); damaged || err == nil && !isWorthCutting(part) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []format.Part{part}, nil
}

func (f *pickledFile) parse(file string) (format.Part, error) {
	part := format.Part{Path: file}
	p, err := pickle.LoadFile(f, f.Size(), f)
	if err != nil {
		return part, pickleError(file, err)
	}
	return part, addWithStorages(&part, p, f.storages)
}

func isWorthCutting(part format.Part) bool {
	var size int64
	for _, t := range part.Tensors {
		if t.InFile() {
			size += t.Size
		}
	}
	return size > 0 && size/int64(len(part.Tensors)) >= leastMeanSize
}

// Called replaces a pickled storage, which is a small file in the legacy format, with a reference to its bytes.
func (f *pickledFile) Called(call *pickle.Object) (any, error) {
	content, ok := pickle.Item(pickle.Items(call.Args), 0).(pickle.Bytes)
	if !ok || baseName(call.Callable) != "_load_from_bytes" {
		return call, nil
	}
	if known := f.read[content.Offset]; known != nil {
		return known, nil
	}
	object, storages, _, err := readLegacy("", format.Section(f, content.Offset, content.Size))
	if err != nil {
		return nil, err
	} else if len(storages) != 1 {
		return nil, pickle.ErrBeyond
	}
	if _, ok := parseReference(object.Root); !ok {
		return nil, pickle.ErrBeyond
	}
	// Its own key is an address in memory, which another storage may have had too.
	s, id := storages[0], slices.Clone(pickle.Items(object.Root.(*pickle.Persistent).ID))
	s.name, s.Offset = strconv.Itoa(len(f.storages)), content.Offset+s.Offset
	id[2] = s.name
	f.storages, f.read[content.Offset] = append(f.storages, s), &pickle.Persistent{ID: &pickle.List{Items: id}}
	return f.read[content.Offset], nil
}

// Built notes where the values lie that joblib writes after an array's description, in the midst of the pickle.
func (f *pickledFile) Built(o *pickle.Object, offset int64) (extra int64, err error) {
	if baseName(o.Callable) != joblibArray {
		return 0, nil
	}
	array, sized, ok := describeArray(pickle.Attribute(o, "shape"), pickle.Attribute(o, "dtype"), false)
	switch {
	case ok && array.DType == "object":
		p, err := pickle.Load(io.NewSectionReader(f, offset, f.Size()-offset))
		if err != nil {
			return 0, err
		}
		return p.Size, nil
	case !ok || !sized || array.Size > f.Size():
		return 0, pickle.ErrBeyond
	}
	if pickle.Attribute(o, "numpy_array_alignment_bytes") != nil {
		padding, err := format.ReadAt(f, offset, 1)
		if err != nil {
			return 0, err
		}
		extra = 1 + int64(padding[0])
	}
	o.Args = &pickle.List{Items: []any{pickle.Bytes{Offset: offset + extra, Size: array.Size}}}
	return extra + array.Size, nil
}
