// Package convert decides which weights of a stored tree are shown in another
// container, and makes the files that show them.
package convert

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/gguf"
	"tensorfs/store/internal/format/onnx"
	"tensorfs/store/internal/format/sets"
)

// Container is a format in which a model's tensors can be shown.
type Container string

// The containers.
const (
	Safetensors Container = "safetensors"
	TVM         Container = "tvm"
)

// Conversion turns the weights in each directory of a tree into one set in a
// container. What it cannot turn faithfully it leaves as it is, and notes why.
type Conversion struct {
	// Hidden has the paths of the tree that are not shown.
	Hidden map[string]bool
	// Made has the new files, by directory and name.
	Made  map[string]map[string]*File
	Notes []string
	// Shown counts the directories whose weights are in the container.
	Shown int
}

// Refusal says why no directory could be converted, or is nil.
func (c *Conversion) Refusal() error {
	if c.Shown > 0 {
		return nil
	} else if len(c.Notes) == 0 {
		return errors.New("it has no tensors")
	}
	return errors.New(strings.Join(c.Notes, "; "))
}

// Tree converts a tree of s. It uses compressed tensors only if decode is set,
// as they cannot be read at random.
func Tree(s *store.Store, tree *store.Tree, container Container, decode bool) (*Conversion, error) {
	if container != Safetensors && container != TVM {
		return nil, fmt.Errorf("%q is not a container: choose %s or %s", container, Safetensors, TVM)
	}
	c := &Conversion{Hidden: map[string]bool{}, Made: map[string]map[string]*File{}}
	byDir, err := weightsByDir(tree)
	if err != nil {
		return nil, err
	}
	files := newStored(tree)
	flaws, err := sets.Check(files, files.parts)
	if err != nil {
		return nil, err
	}
	for _, kind := range manifestKinds {
		unlisted, err := files.unlisted(kind)
		if err != nil {
			return nil, err
		}
		flaws = append(flaws, unlisted...)
	}
	// Only headers tell a wrong GGUF part, and they are long. Most GGUF files are quantized and never get so far.
	splitFlaws := sync.OnceValues(func() ([]*format.Damage, error) { return gguf.CheckSplits(files, files.parts) })
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		w := byDir[dir]
		var made map[string]*File
		err := w.setAsideFlawed(flaws)
		if err == nil {
			err = w.merge(tree, container, decode)
		}
		if err == nil {
			err = w.checkSplits(splitFlaws)
		}
		if err == nil && container == TVM {
			made, err = asTVM(s, tree, w)
		} else if err == nil {
			made, err = asSafetensors(tree, w)
		}
		for name := range made {
			if _, taken := tree.Entry(path.Join(dir, name)); taken && !w.replaced[path.Join(dir, name)] {
				err = fmt.Errorf("%s is in the way", path.Join(dir, name))
			}
		}
		if _, unreadable := errors.AsType[*fs.PathError](err); unreadable || errors.Is(err, store.ErrDamaged) || errors.Is(err, store.ErrNotFound) {
			return nil, err
		} else if err != nil {
			c.Notes = append(c.Notes, err.Error())
			continue
		}
		c.Made[dir], c.Notes, c.Shown = made, append(c.Notes, w.notes...), c.Shown+1
		maps.Copy(c.Hidden, w.replaced)
	}
	for _, entry := range tree.Entries() {
		if isLeftWhole(entry) {
			c.Notes = append(c.Notes, fmt.Sprintf("%s is of a format that is not converted (%s), so that file stays as it is", entry.Path, entry.Format))
		}
	}
	c.keepGraphsWhole(tree)
	c.hideEmptied(tree)
	// A file that was left out can be back, for the sake of its index or graph.
	c.Notes = slices.DeleteFunc(c.Notes, func(note string) bool {
		file, found := strings.CutSuffix(note, leftOut)
		return found && !c.Hidden[file]
	})
	return c, nil
}

// keepGraphsWhole shows the ONNX files at and below any that stays, as they may be its external data.
func (c *Conversion) keepGraphsWhole(tree *store.Tree) {
	files := slices.DeleteFunc(tree.Entries(), func(e store.Entry) bool { return e.Format != onnx.Format.Name })
	staying := map[string]bool{}
	for _, file := range files {
		staying[path.Dir(file.Path)] = staying[path.Dir(file.Path)] || !c.Hidden[file.Path]
	}
	for _, file := range files {
		for up := file.Path; up != "." && c.Hidden[file.Path]; {
			up = path.Dir(up)
			c.Hidden[file.Path] = !staying[up]
		}
	}
}

// hideEmptied hides the directories that held only replaced files, as Orbax's do.
func (c *Conversion) hideEmptied(tree *store.Tree) {
	for _, entry := range slices.Backward(tree.Entries()) {
		children := tree.List(entry.Path)
		if len(children) > 0 && len(c.Made[entry.Path]) == 0 && !slices.ContainsFunc(children, func(e store.Entry) bool { return !c.Hidden[e.Path] }) {
			c.Hidden[entry.Path] = true
		}
	}
}

// described returns tensors as a container's writer takes them.
func described(tensors []store.Tensor) []format.Tensor {
	converted := make([]format.Tensor, len(tensors))
	for i, t := range tensors {
		converted[i] = format.Tensor{Name: t.Name, DType: format.DType(t.DType), Shape: t.Shape, Size: valueSize(t)}
	}
	return converted
}
