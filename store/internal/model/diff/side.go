package diff

import (
	"context"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/orbax"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/inspect"
)

// side is one model of a comparison.
type side struct {
	dir     format.Dir
	formats map[string]string // by path
	tensors []tensor.Tensor
}

// NewSide hashes those tensors of model that have no ID yet.
func NewSide(ctx context.Context, dir format.Dir, model inspect.Inspection) (side, error) {
	s := side{dir: dir, formats: map[string]string{}}
	for _, file := range model.Files {
		s.formats[file.Path] = file.Format
	}
	for _, t := range model.Tensors {
		if t.ID == nil && t.Encoding != tensor.Absent {
			id, err := tensor.Hash(ctx, dir, s.formats[t.File], t)
			if err != nil {
				return s, err
			}
			t.ID = &id
		}
		s.tensors = append(s.tensors, t)
	}
	return s, nil
}

func nameInModel(t tensor.Tensor) string {
	if dir := path.Dir(t.File); dir != "." {
		return dir + "/" + t.Name
	}
	return t.Name
}

// ambiguousNames returns the names that any one side gives to different tensors.
func ambiguousNames(sides ...side) map[string]bool {
	ambiguous := map[string]bool{}
	for _, s := range sides {
		seen := map[string]tensor.Tensor{}
		for _, t := range s.tensors {
			name := nameInModel(t)
			if other, taken := seen[name]; taken && !same(other, t) {
				ambiguous[name] = true
			}
			seen[name] = t
		}
	}
	return ambiguous
}

// byName keys the tensors by TensorChange.Name.
func (s side) byName(ambiguous map[string]bool) map[string]tensor.Tensor {
	tensors, repeats := map[string]tensor.Tensor{}, map[string]int{}
	for _, t := range s.tensors {
		if name := nameInModel(t); !ambiguous[name] {
			tensors[name] = t
		}
	}
	for _, t := range s.tensors {
		if !ambiguous[nameInModel(t)] {
			continue
		}
		// A pickle can give one name to several tensors, and any name can look like a numbered one.
		qualified := t.File + ":" + t.Name
		name := qualified
		for _, taken := tensors[name]; taken; _, taken = tensors[name] {
			repeats[qualified]++
			name = qualified + "#" + strconv.Itoa(repeats[qualified]+1)
		}
		tensors[name] = t
	}
	return tensors
}

// untouched reports whether none of the files differs that can hold an absent tensor's values.
func (s side) untouched(t tensor.Tensor, differs map[string]bool) bool {
	if s.formats[t.File] != orbax.Format.Name {
		return !differs[t.File]
	}
	for file := range differs {
		if dir := path.Dir(t.File); dir == "." || strings.HasPrefix(file, dir+"/") {
			return false
		}
	}
	return true
}

func (s side) open(t tensor.Tensor) io.ReadCloser { return tensor.Open(s.dir, s.formats[t.File], t) }

// same is false where the values are out of reach, as they may differ.
func same(a, b tensor.Tensor) bool {
	return a.ID != nil && b.ID != nil && *a.ID == *b.ID && a.DType == b.DType && slices.Equal(a.Shape, b.Shape) &&
		irregularity(a) == irregularity(b)
}

// irregularity says how else than in the plain way a tensor's bytes are read.
func irregularity(t tensor.Tensor) string {
	if t.Encoding == tensor.Irregular {
		return t.Note
	}
	return ""
}
