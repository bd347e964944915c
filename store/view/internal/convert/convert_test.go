package convert_test

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/testenv"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func merged(all ...Files) Files {
	files := Files{}
	for _, some := range all {
		maps.Copy(files, some)
	}
	return files
}

func underBothNames(files Files) Files {
	return merged(files, Files{"tensor-cache.json": files["ndarray-cache.json"]})
}

func TestConversions(t *testing.T) {
	a, b, config := Weights("a", 1, 1000), Weights("b", 2, 10), Files{"config.json": []byte("{}")}
	index := []byte(`{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}`)
	sharded := Files{"1.safetensors": Safetensors(a), "2.safetensors": Safetensors(b), "model.safetensors.index.json": index}
	one := Files{"model.safetensors": Safetensors(a, b)}
	unrelated, reshaped := Files{"mean.npy": NPY(Floats("mean", 1))}, a
	reshaped.Shape = []int64{10, 100}
	square := Files{"model.safetensors": Safetensors(reshaped)}
	companions := Files{"adapter_model.safetensors": Safetensors(Floats("lora", 1)), "model.fp16.safetensors": Safetensors(b.Named("a"))}
	companions["model.safetensors.index.fp16.json"] = []byte(`{"weight_map": {"a": "model.fp16.safetensors"}}`)
	unindexed := Files{"model-1-of-2.safetensors": Safetensors(a), "model-2-of-2.safetensors": Safetensors(b)}
	stale := Files{"model-3-of-3.safetensors": Safetensors(b.Named("a"))}
	nested := Files{"1.safetensors": Safetensors(a), "w/2.safetensors": Safetensors(b), "model.safetensors.index.json": bytes.Replace(index, []byte(`"2`), []byte(`"w/2`), 1)}
	crlf := TVM(a, b)
	crlf["ndarray-cache.json"] = append([]byte("\ufeff"), bytes.ReplaceAll(crlf["ndarray-cache.json"], []byte("\n    "), []byte("\r\n"))...)
	for name, c := range map[string]struct{ added, safetensors, tvm Files }{
		"sharded":        {sharded, sharded, underBothNames(TVM(a, b))},
		"TVM":            {TVM(a, b), one, underBothNames(TVM(a, b))},
		"TVM on CRLF":    {crlf, one, underBothNames(TVM(a, b))},
		"loose arrays":   {Files{"a.npy": NPY(a), "b.npy": NPY(b)}, one, underBothNames(TVM(a, b))},
		"two formats":    {merged(one, TVM(a, b)), one, underBothNames(TVM(a, b))},
		"renamed copy":   {merged(one, Files{"x.npy": NPY(a)}), one, underBothNames(TVM(a, b))},
		"other weights":  {merged(sharded, unrelated), merged(sharded, unrelated), merged(underBothNames(TVM(a, b)), unrelated)},
		"same bytes":     {merged(square, Files{"x.npy": NPY(a)}), nil, merged(underBothNames(TVM(reshaped)), Files{"x.npy": NPY(a)})},
		"one name twice": {merged(one, Files{"b.npy": NPY(a)}), nil, merged(underBothNames(TVM(a, b)), Files{"b.npy": NPY(a)})},
		"chance values":  {merged(one, Files{"x.npy": NPY(b)}), nil, merged(underBothNames(TVM(a, b)), Files{"x.npy": NPY(b)})},
		"companions":     {merged(one, companions), nil, merged(underBothNames(TVM(a, b)), companions)},
		"indexed, too":   {merged(sharded, companions), nil, merged(underBothNames(TVM(a, b)), companions)},
		"index lost":     {merged(unindexed, companions), nil, merged(underBothNames(TVM(a, b)), companions)},
		"stale shards":   {merged(sharded, stale), nil, merged(underBothNames(TVM(a, b)), stale)},
		"nested shard":   {nested, nil, underBothNames(TVM(a, b))},
		"no main name":   {Files{"adapter.safetensors": Safetensors(a), "model_head.safetensors": Safetensors(b)}, nil, underBothNames(TVM(a, b))},
		"same in twice":  {Files{"1.safetensors": Safetensors(a, b), "2.safetensors": Safetensors(a)}, nil, underBothNames(TVM(a, b))},
	} {
		t.Run(name, func(t *testing.T) {
			tree := NewFS(t)
			version := Add(t, tree, "m", merged(c.added, config).Write(t))
			if c.safetensors == nil {
				c.safetensors = c.added
			}
			for container, want := range map[view.Container]Files{view.Safetensors: c.safetensors, view.TVM: c.tvm} {
				WantFiles(t, FilesUnder(t, tree, string(container)+"/m"), merged(want, config))
				out := t.TempDir()
				must(tree.Export(t.Context(), version, out, view.ExportOptions{As: container}))
				WantFiles(t, Files(formattest.Load(t, out)), merged(want, config))
			}
		})
	}
}

func TestAPipelineYieldsOneSetADirectory(t *testing.T) {
	tree, a, b := NewFS(t), Weights("w", 1, 10), Weights("w", 2, 10)
	Add(t, tree, "m", Files{"unet/w.npy": NPY(a), "vae/w.npy": NPY(b)}.Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/m"), Files{"unet/model.safetensors": Safetensors(a), "vae/model.safetensors": Safetensors(b)})
}

func TestASecondFormatAddsItsTiedNames(t *testing.T) {
	tree, a := NewFS(t), Weights("a", 1, 100)
	Add(t, tree, "m", merged(Files{"model.safetensors": Safetensors(a)}, TVM(a, a.Named("tied"))).Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/m"), Files{"model.safetensors": Safetensors(a, a.Named("tied"))})
}

func TestTrainingStateStaysBesideTheWeights(t *testing.T) {
	tree := NewFS(t)
	files := Files{"model.safetensors": Safetensors(Floats("w", 1)), "optimizer.pt": must(os.ReadFile(testenv.Sample(t, "containers/legacy.pt")))}
	Add(t, tree, "m", files.Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/m"), files)
}

func TestAGraphAndItsDataStayOrGoTogether(t *testing.T) {
	graph := Files{}
	for _, name := range []string{"ext.onnx", "ext.onnx.data"} {
		graph[name] = must(os.ReadFile(testenv.Sample(t, "containers/"+name)))
	}
	tree := NewFS(t)
	Add(t, tree, "alone", graph.Write(t))
	converted := FilesUnder(t, tree, "safetensors/alone")
	if names := slices.Collect(maps.Keys(converted)); !slices.Equal(names, []string{"model.safetensors"}) {
		t.Fatal(names)
	}
	Add(t, tree, "renamed", Files{"model.onnx": graph["ext.onnx"], "ext.onnx.data": graph["ext.onnx.data"]}.Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/renamed"), converted)
	// The graph of one Relu node.
	weightless := Files{"relu.onnx": []byte("\x08\x08\x3a\x0b\x0a\x09\x12\x01y\x22\x04Relu")}
	Add(t, tree, "weightless", merged(graph, weightless).Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/weightless"), merged(converted, graph, weightless))
	other := merged(converted, graph, Files{"other.onnx": bytes.Clone(must(os.ReadFile(testenv.Sample(t, "containers/inline.onnx"))))})
	other["other.onnx"][len(other["other.onnx"])/2]++
	Add(t, tree, "other", other.Write(t))
	WantFiles(t, FilesUnder(t, tree, "safetensors/other"), other)
}

func TestOnlyAHiddenFileIsSaidToBeLeftOut(t *testing.T) {
	a := Weights("a", 1, 1000)
	copied := Files{"model.safetensors": Safetensors(a), "x.npy": NPY(a)}
	indexed := merged(copied, Files{"y.npy": NPY(Floats("y", 1)), "w.index.json": []byte(`{"weight_map": {"x": "x.npy", "y": "y.npy"}}`)})
	for want, files := range map[string]Files{"x.npy is left out": copied, "y.npy holds other tensors": indexed} {
		tree := NewFS(t)
		notes := must(tree.Available(Add(t, tree, "m", files.Write(t)), view.Safetensors)).Notes
		if len(notes) != 1 || !strings.HasPrefix(notes[0], want) {
			t.Errorf("got %q, want %q", notes, want)
		}
	}
}

func TestHalvedFloatsAreWidened(t *testing.T) {
	tree := NewFS(t)
	files := TVM(Tensor{Name: "w", DType: format.BFloat16, Shape: []int64{3}, Data: []byte{0x80, 0x3f, 0x00, 0xc0, 0x20, 0x41}})
	files["ndarray-cache.json"] = []byte(strings.NewReplacer(`"bfloat16"`, `"float32"`, `"raw"`, `"f32-to-bf16"`).Replace(string(files["ndarray-cache.json"])))
	Add(t, tree, "m", files.Write(t))
	WantFiles(t, FilesUnder(t, tree, "tvm/m"), underBothNames(files))
	want, file := Safetensors(Floats("w", 1, -2, 10)), must(tree.Open("safetensors/m/model.safetensors"))
	defer file.Close()
	for start := len(want) - 14; start < len(want); start++ {
		for end := start + 1; end <= len(want); end++ {
			got := bytes.Repeat([]byte{0xff}, end-start)
			if must(file.(io.ReaderAt).ReadAt(got, int64(start))); !bytes.Equal(got, want[start:end]) {
				t.Fatalf("[%d:%d] is %x", start, end, got)
			}
		}
	}
}

func TestWhatCannotBeShownIsExplained(t *testing.T) {
	twice := []byte(`{"weight_map": {"a": "1/w.npy", "b": "2/w.npy"}}`)
	for want, dir := range map[string]string{
		`both called "w"`:      Files{"1/w.npy": NPY(Floats("w", 1)), "2/w.npy": NPY(Floats("w", 2)), "w.index.json": twice}.Write(t),
		"is a strided view":    testenv.Sample(t, "containers/zip.pt"),
		"2.bin cannot be read": Files{"2.bin": []byte("?"), "1.bin": NPY(Floats("a", 1)), "pytorch_model.bin.index.json": []byte(`{"weight_map": {"a": "1.bin", "b": "2.bin"}}`)}.Write(t),
		"it has no tensors":    Files{"config.json": nil}.Write(t),
		"is in the way":        Files{"w.npy": NPY(Floats("w", 1)), "model.safetensors/x": nil, "params_shard_0.bin": nil}.Write(t),
	} {
		tree := NewFS(t)
		version := Add(t, tree, "m", dir)
		for _, container := range []view.Container{view.Safetensors, view.TVM} {
			_, exportErr := tree.Export(t.Context(), version, t.TempDir(), view.ExportOptions{As: container})
			_, statErr := tree.Stat(string(container) + "/m")
			available := must(tree.Available(version, container))
			if exportErr == nil || !strings.Contains(exportErr.Error(), want) || !strings.Contains(available.Notes[0], want) || !errors.Is(statErr, fs.ErrNotExist) {
				t.Errorf("%s, %s: %v; %v; %+v", want, container, exportErr, statErr, available)
			}
		}
	}
}

func TestATypeThatTVMLacksIsExplained(t *testing.T) {
	tree := NewFS(t)
	version := Add(t, tree, "m", Files{"m.safetensors": Safetensors(Tensor{Name: "w", DType: format.Complex64, Data: make([]byte, 8)})}.Write(t))
	if available := must(tree.Available(version, view.TVM)); available.Exportable || !strings.Contains(available.Notes[0], `"complex64", which TVM lacks`) {
		t.Errorf("%+v", available)
	}
}

func TestOrbaxIsDecodedOnlyByExport(t *testing.T) {
	tree, out := NewFS(t), t.TempDir()
	version := Add(t, tree, "m", testenv.Sample(t, "orbax/ocdbt_rows_a"))
	if available := must(tree.Available(version, view.Safetensors)); available.Mounted || !available.Exportable || len(must(fs.ReadDir(tree, "safetensors"))) > 0 {
		t.Errorf("%+v", available)
	}
	must(tree.Export(t.Context(), version, out, view.ExportOptions{As: view.Safetensors}))
	ids := func(path string) (ids []store.ID) {
		for _, tensor := range must(store.InspectPath(t.Context(), path, store.InspectOptions{IDs: true})).Tensors {
			ids = append(ids, *tensor.ID)
		}
		return ids
	}
	exported, want := ids(out), ids(testenv.Sample(t, "orbax/same_as_a.safetensors"))
	if len(want) == 0 || slices.ContainsFunc(want, func(id store.ID) bool { return !slices.Contains(exported, id) }) {
		t.Error("the decoded arrays differ")
	}
	if entries := must(os.ReadDir(out)); len(entries) != 2 {
		t.Errorf("beside the weights and the step's metadata lie %v", entries)
	}
}

func TestStatComputesNoChecksum(t *testing.T) {
	tree := NewFS(t)
	Add(t, tree, "m", Files{"m.safetensors": Safetensors(Weights("w", 1, 50_000))}.Write(t))
	must(0, os.RemoveAll(tree.Store().Dir()+"/parity")) // it would correct the damage
	packs := tree.Store().Dir() + "/packs/"
	name := must(os.ReadDir(packs))[0].Name()
	sound := must(os.ReadFile(packs + name))
	damaged := bytes.Clone(sound)
	damaged[len(damaged)/2]++
	read := func(pack []byte) ([]byte, error) {
		Files{name: pack}.WriteTo(t, packs)
		fresh := view.New(must(store.Open(tree.Store().Dir())))
		must(fresh.Stat("tvm/m/tensor-cache.json"))
		return fs.ReadFile(fresh, "tvm/m/tensor-cache.json")
	}
	if _, err := read(damaged); !errors.Is(err, store.ErrDamaged) {
		t.Error("the first read did not need the weights:", err)
	}
	if first := must(read(sound)); !bytes.Equal(must(read(damaged)), first) {
		t.Error("the checksums were not remembered")
	}
}
