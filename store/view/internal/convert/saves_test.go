package convert_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

func shards(stem string, a, b Tensor) Files {
	first, second := stem+"-00001-of-00002.safetensors", stem+"-00002-of-00002.safetensors"
	return Files{
		first: Safetensors(a), second: Safetensors(b),
		stem + ".safetensors.index.json": fmt.Appendf(nil, `{"weight_map": {%q: %q, %q: %q}}`, a.Name, first, b.Name, second),
	}
}

func TestAViewShowsWhatTheLoaderWouldPick(t *testing.T) {
	a, b, other := Weights("a", 1, 100), Weights("b", 2, 100), Weights("a", 3, 100)
	single := func(name string) Files { return Files{name + ".safetensors": Safetensors(other)} }
	broken := shards("model", a, b)
	delete(broken, "model-00002-of-00002.safetensors")
	for name, c := range map[string]struct {
		picked, stays Files
		want          []Tensor
	}{
		"transformers, one file":  {single("model"), shards("model", a, b), []Tensor{other}},
		"diffusers, the index":    {shards("diffusion_pytorch_model", a, b), single("diffusion_pytorch_model"), []Tensor{a, b}},
		"beside a broken save":    {single("model"), broken, []Tensor{other}},
		"the plain variant":       {shards("model", a, b), single("model.fp16"), []Tensor{a, b}},
		"one of several variants": {single("model.bf16"), shards("model.fp16", a, b), []Tensor{other}},
		"pieces are no variants":  {Files{"model.p1.safetensors": Safetensors(a), "model.p2.safetensors": Safetensors(b)}, nil, []Tensor{a, b}},
	} {
		t.Run(name, func(t *testing.T) {
			tree, files := NewFS(t), merged(c.picked, c.stays)
			version := Add(t, tree, "m", files.Write(t))
			WantFiles(t, FilesUnder(t, tree, "safetensors/m"), files)
			WantFiles(t, FilesUnder(t, tree, "tvm/m"), merged(underBothNames(TVM(c.want...)), c.stays))
			if notes := must(tree.Available(version, view.TVM)).Notes; (len(notes) == 0) != (c.stays == nil) {
				t.Errorf("the notes are %q", notes)
			}
		})
	}
}

func TestAVariantStaysFindable(t *testing.T) {
	// The format is told by content, so NumPy can stand in for PyTorch.
	tree, w := NewFS(t), Weights("pytorch_model.fp16.bin", 1, 100)
	Add(t, tree, "alone", Files{w.Name: NPY(w)}.Write(t))
	if files := FilesUnder(t, tree, "safetensors/alone"); len(files) != 1 || files["model.fp16.safetensors"] == nil {
		t.Error("the variant has lost its name")
	}
	both := Files{"model.safetensors": Safetensors(w), w.Name: NPY(w)}
	Add(t, tree, "copy", both.Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/copy"), both)
}

func TestNoViewShowsAPartAsTheWhole(t *testing.T) {
	a, b := Weights("a", 1, 100), Weights("b", 2, 100)
	const index, second = "model.safetensors.index.json", "model-00002-of-00002.safetensors"
	for name, edit := range map[string]func(Files){
		"missing":           func(f Files) { delete(f, second) },
		"missing, no index": func(f Files) { delete(f, second); delete(f, index) },
		"cut, no index":     func(f Files) { f[second] = f[second][:99]; delete(f, index) },
		"wrong":             func(f Files) { f[second] = Safetensors(a) },
		"beside an adapter": func(f Files) { delete(f, second); f["adapter_model.safetensors"] = Safetensors(b) },
	} {
		tree, files := NewFS(t), shards("model", a, b)
		edit(files)
		added := must(tree.Store().Add(t.Context(), files.Write(t), store.AddOptions{Force: true}))
		flaws := must(must(tree.Store().Tree(added.Layout)).Flaws())
		named := func(text string) bool { return strings.HasPrefix(text, second) }
		if !slices.ContainsFunc(added.Notices, named) || !slices.ContainsFunc(flaws, named) {
			t.Errorf("%s: add says %q, and inspect %q", name, added.Notices, flaws)
		}
		for _, container := range []view.Container{view.Safetensors, view.TVM} {
			if got := must(tree.Available(added.Version, container)); got.Mounted || got.Exportable || !named(got.Notes[0]) {
				t.Errorf("%s, %s: %+v", name, container, got)
			}
		}
	}
}

func TestASideFileIsNotTakenForALostModel(t *testing.T) {
	side, index := Safetensors(Weights("p", 1, 100)), []byte(`{"weight_map": {"a": "1.bin"}}`)
	for want, shard := range map[string]Files{"1.bin is missing": nil, "1.bin cannot be read": {"1.bin": []byte("<html>")}} {
		tree, files := NewFS(t), merged(Files{"pytorch_model.bin.index.json": index, "mm_projector.safetensors": side}, shard)
		if got := must(tree.Available(Add(t, tree, "part", files.Write(t)), view.TVM)); got.Mounted || got.Exportable || !strings.HasPrefix(got.Notes[0], want) {
			t.Errorf("%s: %+v", want, got)
		}
		files["model.safetensors"] = Safetensors(Weights("a", 2, 100))
		if got := must(tree.Available(Add(t, tree, "whole", files.Write(t)), view.TVM)); !got.Mounted {
			t.Errorf("%s, beside a whole model: %+v", want, got)
		}
	}
}

func TestAManifestKeepsPythonsNumbers(t *testing.T) {
	tree, files := NewFS(t), TVM(Weights("w", 1, 10))
	files["ndarray-cache.json"] = []byte(strings.Replace(string(files["ndarray-cache.json"]), "40.0", "NaN", 1))
	Add(t, tree, "m", files.Write(t))
	shown := FilesUnder(t, tree, "tvm/m")
	if WantFiles(t, shown, underBothNames(files)); !strings.Contains(string(shown["tensor-cache.json"]), ": NaN") {
		t.Error("the manifest has no NaN")
	}
}
