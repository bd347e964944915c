package convert

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"

	"tensorfs/store/internal/format/onnx"
	"tensorfs/store/internal/format/orbax"
	"tensorfs/store/internal/format/safetensors"
	"tensorfs/store/internal/format/shardindex"
	"tensorfs/store/internal/format/torch"
	"tensorfs/store/internal/format/tvm"
)

// preferred ranks formats by how likely they are to hold the model's own
// names and layout, rather than an export's.
var preferred = []string{safetensors.Format.Name, torch.Format.Name, tvm.Format.Name, "numpy", orbax.Format.Name, "gguf", onnx.Format.Name}

func rank(format string, container Container) int {
	if format == string(container) {
		return -1
	} else if i := slices.Index(preferred, format); i >= 0 {
		return i
	}
	return len(preferred)
}

// What Hugging Face's loaders take for the model: a file or its index, and the shards that they write.
var (
	mainName  = regexp.MustCompile(`^((model|(diffusion_)?pytorch_model)\.safetensors|(diffusion_)?pytorch_model\.bin)(\.index\.json)?$`)
	mainShard = regexp.MustCompile(`^(model|(diffusion_)?pytorch_model)-\d+-of-\d+\.(safetensors|bin)$`)
)

func (w *weights) mainIndexes() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.listed)), func(index string) bool { return !mainName.MatchString(path.Base(index)) })
}

// mainFiles goes by a shard's name only where nothing else says, as an earlier save can leave shards behind.
func (w *weights) mainFiles() map[string]bool {
	main, found := map[string]bool{}, map[string]bool{}
	for _, index := range w.mainIndexes() {
		for _, shard := range w.listed[index] {
			main[shard] = true
		}
	}
	for _, file := range w.files {
		if main[file.Path] || mainName.MatchString(path.Base(file.Path)) {
			main[file.Path], found[file.Format] = true, true
		}
	}
	for _, file := range w.files {
		if !found[file.Format] && mainShard.MatchString(path.Base(file.Path)) {
			main[file.Path] = true
		}
	}
	return main
}

// choose puts the files of the best format first, and sets aside those that are not the model.
func (w *weights) choose(container Container) {
	main := w.mainFiles()
	w.setAside("holds training state", func(file weightFile) bool { return shardindex.IsTrainingState(file.Path) && !main[file.Path] })
	w.setAside("holds only pickled NumPy arrays", func(file weightFile) bool { return onlyPickled(file.tensors) && !main[file.Path] })

	// A format that holds the model goes before one that may hold only an adapter.
	holdsModel := map[string]bool{tvm.Format.Name: container == TVM}
	for _, file := range w.files {
		holdsModel[file.Format] = holdsModel[file.Format] || main[file.Path]
	}
	slices.SortStableFunc(w.files, func(a, b weightFile) int {
		if holdsModel[a.Format] == holdsModel[b.Format] {
			return rank(a.Format, container) - rank(b.Format, container)
		} else if holdsModel[a.Format] {
			return -1
		}
		return 1
	})

	// An adapter, a variant or a second export must not be fused with the main weights.
	best := w.files[0].Format
	if i := slices.IndexFunc(w.files, func(file weightFile) bool { return file.Format == best && main[file.Path] }); i >= 0 {
		w.setAside("does not belong with "+w.files[i].Path, func(file weightFile) bool { return file.Format == best && !main[file.Path] })
	}
}

// setAside takes files out of the set, unless that would leave none.
func (w *weights) setAside(why string, aside func(weightFile) bool) {
	rest := slices.DeleteFunc(slices.Clone(w.files), aside)
	if len(rest) == 0 {
		return
	}
	for _, file := range w.files {
		if aside(file) {
			w.notes = append(w.notes, file.Path+" "+why+", so that file stays as it is")
		}
	}
	w.files = rest
}

// checkShards refuses a set that would pass a part of the model off as the whole.
func (w *weights) checkShards() error {
	chosen := map[string]bool{}
	for _, file := range w.files {
		chosen[file.Path] = file.Format == w.files[0].Format
	}
	for _, index := range w.mainIndexes() {
		shards := w.listed[index]
		i := slices.IndexFunc(shards, func(shard string) bool { return !chosen[shard] })
		if i >= 0 && slices.ContainsFunc(shards, func(shard string) bool { return chosen[shard] }) {
			return fmt.Errorf("%s lists %s, which cannot be read as its other shards are", index, shards[i])
		}
	}
	return nil
}
