package convert_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/store/folder"
	"tensorfs/store/internal/format/tvm"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/testenv"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

// twoShards has a TVM shard for each tensor.
func twoShards(a, b Tensor) Files {
	var manifest struct {
		Shards []tvm.Shard `json:"records"`
	}
	files := Files{}
	for _, t := range []Tensor{a, b} {
		size := int64(len(t.Data))
		record := tvm.Record{Name: t.Name, Shape: t.Shape, DType: string(t.DType), Size: size}
		manifest.Shards, files[t.Name+".bin"] = append(manifest.Shards, tvm.Shard{Path: t.Name + ".bin", Size: size, Records: []tvm.Record{record}}), t.Data
	}
	files[tvm.ManifestNames[0]] = must(json.Marshal(manifest))
	return files
}

func TestAnAdoptedModelIsConvertedOnlyIfAllItsTensorsAreListed(t *testing.T) {
	testenv.NeedProofs(t)
	a, b, small := Weights("a", 1, 300_000), Weights("b", 2, 300_000), Floats("small", 1)
	unfinished := twoShards(a, b)
	delete(unfinished, "b.bin")
	for name, test := range map[string]struct {
		files Files
		fault string
	}{
		"large shards":     {twoShards(a, b), ""},
		"a small shard":    {twoShards(a, small), "small.bin was stored without"},
		"a missing shard":  {unfinished, "b.bin is missing"},
		"all external":     {ONNX(a), ""},
		"an inline tensor": {ONNX(a, small), "model.onnx was stored without"},
	} {
		t.Run(name, func(t *testing.T) {
			tree, top := NewFS(t).WithAllFolders(), filepath.Join(must(filepath.EvalSymlinks(t.TempDir())), "runs")
			test.files.WriteTo(t, filepath.Join(top, "m"))
			adopted := must(folder.Adopt(t.Context(), tree.Store(), top, folder.Options{Settings: folder.Settings{MinSize: 1 << 20}}))
			defer adopted.Close()
			must(0, adopted.Absorb(t.Context(), nil))
			got := must(tree.Available(must(tree.Store().Resolve("runs/m")), view.Safetensors))
			if got.Exportable != (test.fault == "") || !strings.Contains(strings.Join(got.Notes, "\n"), test.fault) {
				t.Errorf("%+v", got)
			}
		})
	}
}
