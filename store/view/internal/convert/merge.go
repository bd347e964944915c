package convert

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"tensorfs/store"
	"tensorfs/store/internal/format/torch"
)

// content is all of a tensor but its name.
type content struct {
	id           store.ID
	dtype, shape string
	encoding     store.Encoding
}

func contentOf(t store.Tensor) (content, bool) {
	return content{*cmp.Or(t.ID, &store.ID{}), t.DType, fmt.Sprint(t.Shape), t.Encoding}, t.ID != nil
}

// merge joins the files into one set of names, or says why there is none. The
// files of the best format make the set; one of another joins only if it is the same weights.
func (w *weights) merge(tree *store.Tree, container Container, decode bool) error {
	w.choose(container)
	if err := w.findSurplus(tree); err != nil {
		return err
	}
	first := w.files[0].Format
	w.native, w.replaced = first == string(container), map[string]bool{}
	w.byName, w.contents = map[string]store.Tensor{}, map[content]bool{}
	w.sizes = map[string]int64{}
	for _, file := range w.files {
		w.sizes[file.Format] += file.size
	}
	// An imported manifest is shown as it is, whatever it lists.
	fixed := w.native && container == TVM
	for _, file := range w.files {
		if file.Format != first {
			w.mergeOther(file, fixed, decode)
			continue
		}
		w.replaced[file.Path] = true
		// Checkpoints often pickle a random state beside their weights, which should not cost them the view.
		if i := slices.IndexFunc(file.tensors, inPickle); i >= 0 && !onlyPickled(file.tensors) {
			w.notes = append(w.notes, fmt.Sprintf("%q of %s %s, so that file stays too", file.tensors[i].Name, file.Path, torch.InPickle))
			file.tensors, w.replaced[file.Path] = slices.DeleteFunc(slices.Clone(file.tensors), inPickle), false
		}
		if err := faithful(file, decode); err != nil && !w.native {
			return err
		}
		fixed = fixed || file.surplus // a join would replace the file
		for _, t := range file.tensors {
			if err := w.conflict(t); err != nil && !w.native {
				return err
			}
			w.include(t)
		}
	}
	w.replaceManifests(container)
	w.replaceIndexes()
	return nil
}

func inPickle(t store.Tensor) bool { return t.Note == torch.InPickle }

func onlyPickled(tensors []store.Tensor) bool {
	return !slices.ContainsFunc(tensors, func(t store.Tensor) bool { return !inPickle(t) })
}

func (w *weights) conflict(t store.Tensor) error {
	known, taken := w.byName[t.Name]
	ours, _ := contentOf(known)
	if theirs, identified := contentOf(t); taken && (!identified || ours != theirs) {
		return fmt.Errorf("%s and %s hold different tensors that are both called %q", known.File, t.File, t.Name)
	}
	return nil
}

func (w *weights) include(t store.Tensor) {
	if _, taken := w.byName[t.Name]; !taken {
		c, identified := contentOf(t)
		w.byName[t.Name], w.contents[c], w.tensors = t, identified, append(w.tensors, t)
	}
}

// mergeOther leaves out a file that repeats the set, joins one that has a few
// tensors more, such as tied ones and buffers, and keeps any other as it is.
func (w *weights) mergeOther(file weightFile, fixed, decode bool) {
	var newBytes int64
	var newNames int
	err := faithful(file, decode)
	for _, t := range file.tensors {
		if c, _ := contentOf(t); !w.contents[c] {
			newBytes += max(t.Bytes, 1)
		}
		if _, taken := w.byName[t.Name]; !taken {
			newNames++
		}
		if err == nil {
			err = w.conflict(t)
		}
	}
	renamed := newNames == len(file.tensors) || fixed && newNames > 0
	// A small file whose values happen to be in the set is no copy of it.
	chance := renamed && w.sizes[file.Format] < w.sizes[w.files[0].Format]/2
	if err == nil && (chance || newBytes > 0 && (renamed || newBytes > file.size/10)) {
		err = fmt.Errorf("%s holds other tensors than %s", file.Path, w.files[0].Path)
	}
	switch {
	case err != nil:
		w.notes = append(w.notes, err.Error()+", so "+path.Base(file.Path)+" stays as it is")
		return
	case renamed:
		w.notes = append(w.notes, file.Path+leftOut)
	case newNames > 0:
		w.native, w.notes = false, append(w.notes, fmt.Sprintf("%s is joined with %s, to which it adds %d of its tensors", file.Path, w.files[0].Path, newNames))
		for _, t := range file.tensors {
			w.include(t)
		}
	}
	w.replaced[file.Path] = true
}

const leftOut = " is left out, as its tensors are there under other names"

func faithful(file weightFile, decode bool) error {
	for _, t := range file.tensors {
		switch {
		case t.Encoding == store.Compressed && !decode:
			return fmt.Errorf("%s holds compressed arrays, which only `tensorfs export --as` decodes", file.Path)
		case t.Encoding == store.Irregular || t.Encoding == store.Absent:
			return fmt.Errorf("tensor %q of %s %s", t.Name, file.Path, cmp.Or(t.Note, "is "+string(t.Encoding)))
		}
	}
	if file.surplus {
		return fmt.Errorf("%s holds more than the tensors that were found in it, such as a second save", file.Path)
	}
	return nil
}

// replaceManifests drops each manifest whose files are gone. Files that are
// in the container already stay where they are, with theirs.
func (w *weights) replaceManifests(container Container) {
	kept := map[string]bool{}
	for _, file := range w.files {
		if w.native && file.Format == string(container) {
			delete(w.replaced, file.Path)
		}
		kept[file.Format] = kept[file.Format] || !w.replaced[file.Path]
	}
	for _, manifest := range w.manifests {
		if stays, known := kept[manifest.Format]; known && !stays {
			w.replaced[manifest.Path] = true
		}
	}
}

// replaceIndexes keeps an index and all its files if any of them stays, so that they still load.
func (w *weights) replaceIndexes() {
	var needed []string
	for index, files := range w.listed {
		if slices.ContainsFunc(files, func(file string) bool { return !w.replaced[file] }) {
			needed = append(needed, files...)
		} else {
			w.replaced[index] = true
		}
	}
	for _, file := range needed {
		delete(w.replaced, file)
	}
}
