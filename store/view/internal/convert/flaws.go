package convert

import (
	"errors"
	"path"
	"slices"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/gguf"
	"tensorfs/store/internal/format/torch"
	"tensorfs/store/internal/format/tvm"
)

// stored shows a tree to the checks of package format.
type stored struct {
	tree  *store.Tree
	paths []string
	parts map[string]format.Part
}

func newStored(tree *store.Tree) *stored {
	s := &stored{tree: tree, parts: map[string]format.Part{}}
	for _, entry := range tree.Entries() {
		if entry.Mode.IsRegular() {
			s.paths = append(s.paths, entry.Path)
			s.parts[entry.Path] = format.Part{Path: entry.Path, Format: entry.Format}
		}
		// A pickle may be named as a shard of PyTorch's. It is not converted, so its set must not pass for whole.
		if entry.Format == torch.Pickled.Name {
			s.parts[entry.Path] = format.Part{Path: entry.Path}
		}
	}
	for _, t := range tree.Tensors() {
		part := s.parts[t.File]
		part.Tensors = append(part.Tensors, format.Tensor{Name: t.Name})
		s.parts[t.File] = part
	}
	return s
}

// Paths implements format.Dir.
func (s *stored) Paths() []string { return s.paths }

// Open implements format.Dir.
func (s *stored) Open(path string) (format.File, error) {
	return s.tree.OpenHeaders(path)
}

// setAsideFlawed takes out the sets that have a missing or wrong part. It fails unless a
// whole model remains, as what else is there would be taken for the model.
func (w *weights) setAsideFlawed(flaws []*format.Damage) error {
	var first error
	for _, flaw := range flaws {
		inSet := func(file weightFile) bool { return slices.Contains(flaw.Set, file.Path) }
		if !slices.ContainsFunc(w.files, inSet) {
			if first == nil && w.hasLost(flaw) {
				first = errors.New(flaw.Finding())
			}
			continue
		}
		if flaw.Doubtful {
			w.notes = append(w.notes, flaw.Finding())
			continue
		}
		if first == nil {
			first = errors.New(flaw.Finding())
		}
		w.files = slices.DeleteFunc(w.files, inSet)
		w.notes = append(w.notes, flaw.Finding()+", so the rest of that set stays as it is")
	}
	hasManifest := slices.ContainsFunc(w.files, func(file weightFile) bool { return file.Format == tvm.Format.Name })
	if len(w.saves()) == 0 && !hasManifest {
		return first
	}
	return nil
}

// hasLost reports whether a flawed set of which no part can be read belongs to this directory.
func (w *weights) hasLost(flaw *format.Damage) bool {
	for _, shards := range w.listed {
		if slices.Contains(shards, flaw.Path) {
			return true
		}
	}
	return flaw.Missing && len(flaw.Set) == 0 && path.Dir(flaw.Path) == w.dir
}

// checkSplits refuses merged weights that come from a flawed set of GGUF files.
func (w *weights) checkSplits(find func() ([]*format.Damage, error)) error {
	if w.files[0].Format != gguf.Format.Name {
		return nil
	}
	flaws, err := find()
	for _, flaw := range flaws {
		if slices.ContainsFunc(w.files, func(file weightFile) bool { return slices.Contains(flaw.Set, file.Path) }) {
			return errors.New(flaw.Finding())
		}
	}
	return err
}
