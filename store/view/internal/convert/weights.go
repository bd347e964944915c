package convert

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/archive"
	"tensorfs/store/internal/format/ctranslate2"
	"tensorfs/store/internal/format/flax"
	"tensorfs/store/internal/format/ggml"
	"tensorfs/store/internal/format/hdf5"
	"tensorfs/store/internal/format/onnx"
	"tensorfs/store/internal/format/orbax"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/format/tensorflow"
	"tensorfs/store/internal/format/torch"
	"tensorfs/store/internal/format/tvm"
)

// weights is the tensors of one directory.
type weights struct {
	dir   string
	files []weightFile
	// manifests describe the files, and go when those do.
	manifests []store.Entry
	// listed has the files that each index refers to: a Hugging Face one, or an ONNX graph with no tensor of its own.
	listed map[string][]string

	// merge fills in the rest.
	variant  string // of the main weights, such as "fp16"
	tensors  []store.Tensor
	byName   map[string]store.Tensor
	contents map[content]bool
	sizes    map[string]int64 // of the tensors, by format
	replaced map[string]bool
	notes    []string
	// native is set if the files of the container's own format hold every tensor.
	native bool
}

type weightFile struct {
	store.Entry
	tensors []store.Tensor
	size    int64 // of its tensors
	// surplus is set if it holds more than its tensors, such as a second save.
	surplus bool
}

// leftWhole are the formats that hold more than weights, or lay them out for another framework.
var leftWhole = []string{
	archive.Name, flax.Format.Name, hdf5.Format.Name, tensorflow.Format.Name, ggml.Format.Name, ctranslate2.Format.Name, torch.Pickled.Name,
}

func isLeftWhole(entry store.Entry) bool { return slices.Contains(leftWhole, entry.Format) }

// weightsByDir files each tensor under its file's directory or, where a
// manifest or an index describes that file, under that one's.
func weightsByDir(tree *store.Tree) (map[string]*weights, error) {
	tensors, sizes := map[string][]store.Tensor{}, map[string]int64{}
	for _, t := range tree.Tensors() {
		if entry, _ := tree.Entry(t.File); isLeftWhole(entry) {
			continue
		}
		tensors[t.File], sizes[t.File] = append(tensors[t.File], t), sizes[t.File]+t.Bytes
	}
	entries := tree.Entries()
	roots := map[[2]string]bool{}
	for _, entry := range entries {
		name := path.Base(entry.Path)
		if entry.Format == tvm.Format.Name && slices.Contains(tvm.ManifestNames, name) || entry.Format == orbax.Format.Name && len(tensors[entry.Path]) > 0 {
			roots[[2]string{entry.Format, path.Dir(entry.Path)}] = true
		}
	}
	listed, homes := map[string][]string{}, map[string]string{}
	for _, entry := range entries {
		if list := listers[entry.Format]; list != nil && len(tensors[entry.Path]) == 0 {
			var err error
			if listed[entry.Path], err = readList(tree, entry.Path, list); err != nil {
				return nil, err
			}
			for _, file := range listed[entry.Path] {
				homes[file] = path.Dir(entry.Path)
			}
		}
	}
	byDir := map[string]*weights{}
	for _, entry := range entries {
		dir := cmp.Or(homes[entry.Path], path.Dir(entry.Path))
		for up := entry.Path; up != "."; {
			up = path.Dir(up)
			if entry.Mode.IsRegular() && entry.Format == "" && roots[[2]string{orbax.Format.Name, up}] && orbax.Owns(strings.TrimPrefix(entry.Path, up+"/")) {
				entry.Format = orbax.Format.Name
			}
			if roots[[2]string{entry.Format, up}] {
				dir = up
				break
			}
		}
		w := cmp.Or(byDir[dir], &weights{dir: dir, listed: map[string][]string{}})
		if len(tensors[entry.Path]) > 0 {
			w.files = append(w.files, weightFile{Entry: entry, tensors: tensors[entry.Path], size: sizes[entry.Path]})
		} else if entry.Format == tvm.Format.Name || entry.Format == orbax.Format.Name {
			w.manifests = append(w.manifests, entry)
		} else if len(listed[entry.Path]) > 0 {
			w.listed[entry.Path] = listed[entry.Path]
		}
		byDir[dir] = w
	}
	maps.DeleteFunc(byDir, func(_ string, w *weights) bool { return len(w.files) == 0 })
	return byDir, nil
}

type lister func(index string, f format.File) ([]string, error)

var listers = map[string]lister{sets.Format.Name: sets.Shards, onnx.Format.Name: onnx.DataFiles}

func readList(tree *store.Tree, index string, list lister) ([]string, error) {
	file, err := tree.OpenHeaders(index)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return list(index, file)
}
