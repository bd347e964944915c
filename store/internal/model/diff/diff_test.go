package diff_test

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/format"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

func TestDiff(t *testing.T) {
	s, nan := OpenStore(t), float32(math.NaN())
	Add(t, s, "a", Model(Floats("kept", 1), Floats("old", 2), Floats("gone", 3), Floats("moved", 3, 0, 4, 0), Floats("broken", nan, 1)))
	Add(t, s, "b", Model(Floats("kept", 1), Floats("new", 2), Floats("extra", 5), Floats("moved", 3, 0, 3, 0), Floats("broken", nan, nan)))
	want := []store.TensorChange{
		{Change: store.ChangeChanged, Name: "broken", Bytes: 8, Floats: &store.FloatChange{Share: 0.5, NotFinite: 1}},
		{Change: store.ChangeAdded, Name: "extra", Bytes: 4},
		{Change: store.ChangeShared, Name: "kept", Bytes: 4},
		{Change: store.ChangeChanged, Name: "moved", Bytes: 16, Floats: &store.FloatChange{Share: 0.25, Largest: 1, Relative: 0.2}},
		{Change: store.ChangeRenamed, Name: "new", From: "old", Bytes: 4},
		{Change: store.ChangeRemoved, Name: "gone", Bytes: 4},
	}
	for i := range want {
		want[i].File = "model.safetensors"
	}
	if got := Must(s.Diff(t.Context(), "a", "b")).Tensors; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}

func TestTheRelativeChangeIsTheSameAtAnyMagnitude(t *testing.T) {
	s := OpenStore(t)
	for _, unit := range []float64{0x1p-1070, 0x1p-600, 1, 0x1p600, 0x1p1021} {
		for name, values := range map[string][]float64{"a": {3 * unit, 4 * unit}, "b": {3 * unit, 3 * unit}} {
			data := Must(binary.Append(nil, binary.LittleEndian, values))
			Add(t, s, name, Model(Tensor{Name: "w", DType: format.Float64, Shape: []int64{2}, Data: data}))
		}
		want := store.FloatChange{Share: 0.5, Largest: unit, Relative: 0.2}
		if got := *Must(s.Diff(t.Context(), "a", "b")).Tensors[0].Floats; got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestDiffNeverTakesAChangeForShared(t *testing.T) {
	w := func(value float32) []byte { return Safetensors(Floats("w", value)) }
	lookalike := Safetensors(Floats("1:w", 9))
	undecodable := func(chunk string) Files {
		return Files{
			"_METADATA": []byte(`{"tree_metadata": {"('w',)": {"key_metadata": [{"key": "w"}], "value_metadata": {"value_type": "jax.Array"}}}}`),
			"w/.zarray": []byte(`{"shape": [4], "chunks": [4], "dtype": "<u2", "compressor": {"id": "blosc"}, "order": "C"}`),
			"w/0":       []byte(chunk),
		}
	}
	for _, c := range []struct {
		a, b Files
		want string
	}{
		{undecodable("one"), undecodable("one"), "shared w"},
		{undecodable("one"), undecodable("two"), "changed w"},
		{Files{"1": w(1), "2": w(2)}, Files{"1": w(2), "2": w(2)}, "changed 1:w, shared 2:w"},
		{Files{"1": w(1), "2": w(2)}, Files{"2": w(2)}, "shared 2:w, removed 1:w"},
		{Files{"1": w(1), "2": w(2), "3": lookalike}, Files{"1": w(3), "2": w(2), "3": lookalike}, "shared 1:w, changed 1:w#2, shared 2:w"},
	} {
		s := OpenStore(t)
		Add(t, s, "a", c.a)
		Add(t, s, "b", c.b)
		var got []string
		for _, tensor := range Must(s.Diff(t.Context(), "a", "b")).Tensors {
			got = append(got, string(tensor.Change)+" "+tensor.Name)
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestDiffDecodesOrbax(t *testing.T) {
	s := OpenStore(t)
	for _, name := range []string{"ocdbt_a", "ocdbt_b"} {
		Must(s.Add(t.Context(), testenv.Sample(t, "orbax/"+name), store.AddOptions{}))
	}
	var changed []string
	for _, tensor := range Must(s.Diff(t.Context(), "ocdbt_a", "ocdbt_b")).Tensors {
		if tensor.Change != store.ChangeShared {
			changed = append(changed, tensor.Name)
		}
	}
	if len(changed) != 2 || filepath.Ext(changed[0]) != ".kernel" || changed[1] != "step" {
		t.Errorf("changed: %q", changed)
	}
}

func TestProofBeforeDeleting(t *testing.T) {
	files := Model(Weights("w", 1, 50_000))
	files["config.json"] = []byte("{}")
	for name, c := range map[string]struct {
		change func(t *testing.T, dir, storeDir string)
		held   bool
	}{
		"same":       {func(*testing.T, string, string) {}, true},
		"fewer":      {func(t *testing.T, dir, _ string) { Check(t, os.Remove(dir+"/config.json")) }, true},
		"same size":  {func(t *testing.T, dir, _ string) { Files{"config.json": []byte("[]")}.WriteTo(t, dir) }, false},
		"other size": {func(t *testing.T, dir, _ string) { Files{"config.json": nil}.WriteTo(t, dir) }, false},
		"new file":   {func(t *testing.T, dir, _ string) { Files{"notes": nil}.WriteTo(t, dir) }, false},
		"skipped":    {func(t *testing.T, dir, _ string) { Files{".git/HEAD": nil}.WriteTo(t, dir) }, false},
		"damaged store": {func(t *testing.T, _, storeDir string) {
			pack := Must(filepath.Glob(storeDir + "/packs/*"))[0]
			data := Must(os.ReadFile(pack))
			data[len(data)/2]++
			Check(t, os.WriteFile(pack, data, 0o600))
			Check(t, os.RemoveAll(filepath.Dir(pack)+"/../parity"))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir := OpenStore(t), files.Write(t)
			Must(s.Add(t.Context(), dir, store.AddOptions{}))
			WantFiles(t, s, "model", files)
			c.change(t, dir, s.Dir())
			if proof := Must(s.DiffPath(t.Context(), "model", dir, store.DiffOptions{})); proof.Held != c.held {
				t.Errorf("%+v", proof)
			}
		})
	}
}

func TestInspectBareFiles(t *testing.T) {
	for name, want := range map[string][2]int{
		"tvm/llama-2-7b-q4f16_1.ndarray-cache.json": {327, 115},
		"orbax/single-device._sharding":             {153, 1},
	} {
		got := Must(store.InspectPath(t.Context(), testenv.Sample(t, name), store.InspectOptions{IDs: true}))
		if len(got.Tensors) != want[0] || len(got.Files) != want[1] {
			t.Errorf("%s: %d tensors in %d files", name, len(got.Tensors), len(got.Files))
		}
	}
}
