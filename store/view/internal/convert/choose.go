package convert

import (
	"slices"

	"tensorfs/store/internal/format/onnx"
	"tensorfs/store/internal/format/orbax"
	"tensorfs/store/internal/format/safetensors"
	"tensorfs/store/internal/format/sets"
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

// choose puts the files of the best format first, and sets aside those that are not the model.
func (w *weights) choose(container Container) {
	main, variants := w.mainFiles()
	w.setAside("is a variant", func(file weightFile) bool { return variants[file.Path] })
	w.setAside("holds training state", func(file weightFile) bool { return sets.IsTrainingState(file.Path) && !main[file.Path] })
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

	// An adapter, an earlier save or a second export must not be fused with the main weights.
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
