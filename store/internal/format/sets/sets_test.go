package sets_test

import (
	"fmt"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/format/tensor"
	. "tensorfs/store/internal/testutil/modeltest"
)

const (
	index  = "model.safetensors.index.json"
	first  = "model-00001-of-00002.safetensors"
	second = "model-00002-of-00002.safetensors"
)

func holding(names ...string) []byte {
	var tensors []Tensor
	for _, name := range names {
		tensors = append(tensors, Floats(name, 1))
	}
	return Safetensors(tensors...)
}

func empty(names ...string) formattest.Dir {
	dir := formattest.Dir{}
	for _, name := range names {
		dir[name] = nil
	}
	return dir
}

// verdict starts each finding with what add does about it.
func verdict(t *testing.T, dir formattest.Dir) string {
	report := formattest.Examine(t, dir, tensor.Formats...)
	var found []string
	for word, list := range map[string][]*format.Damage{"refuse ": report.Damage, "warn ": report.Mild} {
		for _, damage := range list {
			found = append(found, word+damage.Finding())
		}
	}
	if len(found) > 1 {
		t.Errorf("more than one finding: %q", found)
	}
	return strings.Join(found, "")
}

func TestFlawsOfSets(t *testing.T) {
	a, b := holding("a"), holding("b", "c")
	listing := fmt.Appendf(nil, `{"metadata": {"loss": NaN, "best": -Infinity}, "weight_map": {"a": %q, "b": %q, "c": %[2]q}}`, first, second)
	page := []byte("<html>Forbidden</html>")
	type dir = formattest.Dir
	for name, c := range map[string]struct {
		files dir
		want  string
	}{
		"whole":                {dir{index: listing, first: a, second: b}, ""},
		"swapped, which load":  {dir{index: listing, first: b, second: a}, ""},
		"missing":              {dir{index: listing, first: a}, "refuse " + second + " is missing (" + index},
		"all missing":          {dir{index: listing}, "refuse " + first + " is missing (" + index + " lists it), along with 1 more part"},
		"cut":                  {dir{index: listing, first: a, second: b[:len(b)-1]}, "refuse " + second + " is truncated"},
		"error page":           {dir{index: listing, first: a, second: page}, "refuse " + second + " cannot be read"},
		"only error pages":     {dir{index: listing, first: page, second: page}, "refuse " + first + " cannot be read"},
		"only pages, as .bin":  {dir{"m.bin.index.json": []byte(`{"weight_map": {"a": "1.bin"}}`), "1.bin": page}, "warn 1.bin cannot be read"},
		"its only part is cut": {dir{index: []byte(`{"weight_map": {"a": "1.safetensors"}}`), "1.safetensors": a[:len(a)-1]}, "refuse 1.safetensors is truncated"},
		"one part twice":       {dir{index: listing, first: a, second: a}, "refuse " + second + " is the wrong part"},
		"stale index":          {dir{index: listing, first: a, second: holding("b")}, "warn " + second + " lacks 1 tensor"},
		"beside one file":      {dir{index: listing, first: a, "model.safetensors": a}, "warn " + second + " is missing"},
		"index alone, beside":  {dir{index: listing, "w.safetensors": a}, "warn " + first + " is missing"},
		"Keras":                {dir{"m.weights.json": []byte(`{"weight_map": {"/a": "0.h5", "/b": ["0.h5", "1.h5"]}}`), "0.h5": nil}, "refuse 1.h5 is missing"},
		"total is off":         {dir{index: []byte(`{"weight_map": {"a": "` + first + `"}}`), first: a}, ""},

		"no index":          {dir{first: a, second: b}, ""},
		"no index, missing": {dir{second: b}, "warn " + first + " is missing"},
		"no index, page":    {dir{first: a, second: page}, "warn " + second + " cannot be read"},
		"variant":           {dir{"u/m-00001-of-00002.fp16.safetensors": a}, "warn u/m-00002-of-00002.fp16.safetensors is missing"},
		"from zero":         {empty("m-00000-of-00002.bin", "m-00001-of-00002.bin"), ""},
		"zero to total":     {empty("m-00000-of-00002.bin", "m-00002-of-00002.bin"), "warn m-00001-of-00002.bin is missing"},
		"GGUF":              {empty("m-00001-of-00003.gguf", "m-00003-of-00003.gguf"), "warn m-00002-of-00003.gguf is missing"},
		"TensorFlow":        {empty("v.data-00001-of-00002"), "warn v.data-00000-of-00002 is missing"},
		"TensorFlow.js":     {empty("group1-shard1of2.bin"), "warn group1-shard2of2.bin is missing"},
		"TensorRT-LLM":      {empty("rank1.engine"), "warn rank0.engine is missing"},
		"vLLM":              {dir{"model-rank-1-part-0.safetensors": a}, "warn model-rank-0-part-0.safetensors is missing"},
		"FSDP":              {empty("model_world_size_2_rank_0.pt"), "warn model_world_size_2_rank_1.pt is missing"},
		"Llama":             {empty("consolidated.00.pth", "consolidated.02.pth"), "warn consolidated.01.pth is missing"},
		"DeepSpeed":         {empty("mp_rank_01_model_states.pt"), "warn mp_rank_00_model_states.pt is missing"},
		"DCP":               {empty("__0_0.distcp"), "warn .metadata is missing"},
		"TVM":               {empty("params_shard_0.bin"), "warn tensor-cache.json is missing"},
		"no set":            {empty("epoch-3-of-10.pt", "lora_rank_16.pt", "train-00000-of-00004.parquet", "._m-00001-of-00002.bin"), ""},

		"pieces":        {dir{"m.safetensors.part1of2": b[:len(b)-1], "m.safetensors.part2of2": b[len(b)-1:]}, ""},
		"split(1)":      {dir{"m.safetensors.aa": b[:len(b)-1], "m.safetensors.ab": b[len(b)-1:]}, ""},
		"a piece alone": {dir{"m.safetensors.aa": b[:len(b)-1]}, "refuse m.safetensors.aa is truncated"},
	} {
		if got := verdict(t, c.files); !strings.HasPrefix(got, c.want) || c.want == "" && got != "" {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestVariantsAreReadFromEveryPlace(t *testing.T) {
	for file, want := range map[string]sets.Name{
		"model.fp16.safetensors":                                  {Stem: "model", Variant: "fp16", Kind: sets.Single},
		"pytorch_model.fp16-00001-of-00002.bin":                   {Stem: "pytorch_model", Variant: "fp16", Kind: sets.Shard},
		"diffusion_pytorch_model-00001-of-00002.fp16.safetensors": {Stem: "diffusion_pytorch_model", Variant: "fp16", Kind: sets.Shard},
		"model.safetensors.index.fp16.json":                       {Stem: "model", Variant: "fp16", Kind: sets.Index},
		"model.fp16.safetensors.index.json":                       {Stem: "model", Variant: "fp16", Kind: sets.Index},
		"model.safetensors-00001-of-00002.safetensors":            {Stem: "model", Variant: "", Kind: sets.Shard},
		"pytorch_model.bin.index.json":                            {Stem: "pytorch_model", Variant: "", Kind: sets.Index},
		"model_head.safetensors":                                  {},
	} {
		if got, _ := sets.ParseName("dir/" + file); got != want {
			t.Errorf("%s: %+v", file, got)
		}
	}
}

func FuzzIndex(f *testing.F) {
	f.Add([]byte(`{"metadata": {}, "weight_map": {"a": "1.safetensors", "b": "../2.safetensors"}}`), first)
	f.Fuzz(func(t *testing.T, text []byte, name string) {
		formattest.Examine(t, formattest.Dir{index: text, "1.safetensors": holding("a"), "x" + name: nil}, tensor.Formats...)
	})
}
