package convert

import (
	"io/fs"
	"slices"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
)

// findSurplus marks the files that hold more than their tensors' list tells, such as a second save.
// It asks the files themselves, as a layout does not say that.
func (w *weights) findSurplus(tree *store.Tree) error {
	for i, file := range w.files {
		surplus, err := hasSurplus(tree, file)
		if err != nil {
			return &fs.PathError{Op: "read", Path: file.Path, Err: err}
		}
		w.files[i].surplus = surplus
	}
	return nil
}

func hasSurplus(tree *store.Tree, file weightFile) (bool, error) {
	i := slices.IndexFunc(tensor.Formats, func(f format.Format) bool { return f.Name == file.Format })
	if i < 0 || tensor.Formats[i].Surplus == nil {
		return false, nil
	}
	var end int64
	for _, t := range file.tensors {
		if t.Encoding.InFile() {
			end = max(end, t.Offset+t.Bytes)
		}
	}
	if end == file.Size {
		return false, nil
	}
	f, err := tree.OpenHeaders(file.Path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	return tensor.Formats[i].Surplus(f, end)
}
