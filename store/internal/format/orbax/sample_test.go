package orbax

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/formattest"
	"tensorfs/store/internal/testutil/testenv"
)

func sample(t testing.TB, name string) formattest.Dir {
	return formattest.Load(t, testenv.Sample(t, "orbax/"+name))
}

func sampleFile(t testing.TB, name string) []byte {
	data, err := os.ReadFile(testenv.Sample(t, "orbax/"+name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func examineSound(t testing.TB, dir formattest.Dir) *format.Report {
	t.Helper()
	report := formattest.Examine(t, dir, Format)
	if len(report.Damage) > 0 {
		t.Fatal(report.Damage)
	}
	return report
}

// decodeAll returns the values of the arrays on the part at path, by name.
func decodeAll(t testing.TB, dir formattest.Dir, path string) map[string][]byte {
	t.Helper()
	arrays := map[string][]byte{}
	for _, tensor := range examineSound(t, dir).Parts[path].Tensors {
		var values bytes.Buffer
		if err := Format.Decode(&values, dir, path, tensor); err != nil {
			t.Fatal(err)
		}
		if tensor.Encoding != format.Compressed || tensor.Size != int64(values.Len()) {
			t.Fatalf("%+v decodes to %d bytes", tensor, values.Len())
		}
		arrays[tensor.Name] = values.Bytes()
	}
	return arrays
}

func readTree(t *testing.T, dir formattest.Dir) tree {
	tree, err := cachedTree(newFiles(dir), manifestFile)
	if err != nil {
		t.Fatal(err)
	}
	return tree
}

func TestSampleTreesHoldTheExpectedKeys(t *testing.T) {
	for _, name := range []string{"ocdbt_a", "ocdbt_b", "ocdbt_rows_a", "ocdbt_zarr3_a", "ocdbt_zarr3_b"} {
		tree := readTree(t, sample(t, name))
		var got strings.Builder
		for _, key := range slices.Sorted(maps.Keys(tree)) {
			if v := tree[key]; v.inline != nil {
				fmt.Fprintf(&got, "%s\tinline\t-\t%d\n", key, v.size)
			} else {
				fmt.Fprintf(&got, "%s\t%s\t%d\t%d\n", key, v.path, v.offset, v.size)
			}
		}
		if want := string(sampleFile(t, name+".expected.tsv")); got.String() != want {
			t.Errorf("%s holds\n%swant\n%s", name, &got, want)
		}
	}
}

func TestSamplesDecodeToTheirSafetensors(t *testing.T) {
	file := sampleFile(t, "same_as_a.safetensors")
	end := 8 + binary.LittleEndian.Uint64(file)
	var want map[string]struct {
		Range [2]uint64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(file[8:end], &want); err != nil || len(want) == 0 {
		t.Fatal(len(want), err)
	}
	for _, name := range []string{"ocdbt_a", "ocdbt_rows_a", "ocdbt_zarr3_a"} {
		got := decodeAll(t, sample(t, name), manifestFile)
		if len(got) != 21 {
			t.Errorf("%s has %d arrays, want 21", name, len(got))
		}
		for array, at := range want {
			if !bytes.Equal(got[array], file[end+at.Range[0]:end+at.Range[1]]) {
				t.Errorf("%s: %s differs", name, array)
			}
		}
	}
}

func TestSecondSaveSharesEveryUnchangedChunk(t *testing.T) {
	payloads := func(name string) map[string]bool {
		dir, found := sample(t, name), map[string]bool{}
		for path, part := range examineSound(t, dir).Parts {
			for _, region := range part.Regions {
				payload := string(dir[path][region.Offset:][:region.Size])
				if region.DType != format.Packed || strings.HasPrefix(payload, "\x28\xb5\x2f\xfd") {
					t.Errorf("%s: %+v is not the blocks of a frame", path, region)
				}
				found[payload] = true
			}
		}
		return found
	}
	for _, name := range []string{"ocdbt", "ocdbt_zarr3"} {
		first, second := payloads(name+"_a"), payloads(name+"_b")
		maps.DeleteFunc(second, func(payload string, _ bool) bool { return first[payload] })
		if len(first) != 12 || len(second) != 1 {
			t.Errorf("%s: %d regions and then %d new ones, want 12 and 1", name, len(first), len(second))
		}
	}
}

func TestArraysAreReportedOnceWithTheirPlacement(t *testing.T) {
	dir := sample(t, "manager_step")
	for path, data := range sample(t, "ocdbt_rows_a") {
		dir["runs/rows/"+path] = data
	}
	got := map[string]string{}
	for path, part := range examineSound(t, dir).Parts {
		for _, a := range part.Tensors {
			got[path+" "+a.Name] = fmt.Sprintf("%s %s %v", a.DType, a.Placement, a.Pinned)
		}
	}
	if len(got) != 23 {
		t.Errorf("%d arrays, want 23", len(got))
	}
	for key, want := range map[string]string{
		"1/params/manifest.ocdbt w":             "float32 TFRT_CPU_0 true",
		"runs/rows/manifest.ocdbt layer_0.half": "bfloat16 mesh(data=2, model=2) P(data, None) false",
		"runs/rows/manifest.ocdbt layer_0.bias": "float32 mesh(data=2, model=2) P() false",
	} {
		if got[key] != want {
			t.Errorf("%s is %q, want %q", key, got[key], want)
		}
	}
}

func TestTreeWithInteriorNodes(t *testing.T) {
	dir := sample(t, "ocdbt_multilevel")
	examineSound(t, dir)
	tree := readTree(t, dir)
	for i := range 400 {
		if key := fmt.Sprintf("p/layer_%d/0.0", i); tree[key].path == "" {
			t.Errorf("%s is not among the %d keys", key, len(tree))
		}
	}
}

func TestEveryCutFileOfASampleIsNamed(t *testing.T) {
	for _, name := range []string{"ocdbt_a", "ocdbt_zarr3_b", "ocdbt_multilevel", "manager_step"} {
		whole := sample(t, name)
		for path, data := range whole {
			for _, size := range []int{0, len(data) / 2, len(data) - 1} {
				dir := maps.Clone(whole)
				dir[path] = data[:size]
				wantDamage(t, dir, path, "truncated")
			}
			if strings.Contains(path, "d/") {
				dir := maps.Clone(whole)
				delete(dir, path)
				wantDamage(t, dir, path, "is missing")
			}
		}
	}
}

func wantDamage(t *testing.T, dir formattest.Dir, path, cause string) {
	t.Helper()
	damage := formattest.Examine(t, dir, Format).Damage
	if len(damage) != 1 || damage[0].Path != path || !strings.Contains(damage[0].Cause, cause) {
		t.Errorf("got %v, want %s: %s", damage, path, cause)
	}
}

func TestBareShardingSample(t *testing.T) {
	tensors := describeText(t, string(sampleFile(t, "single-device._sharding")))
	if len(tensors) != 153 || !slices.ContainsFunc(tensors, func(a format.Tensor) bool { return a.Name == "col_embedder.out_w.bias.value" }) {
		t.Fatalf("%d arrays, want 153: %v", len(tensors), tensors)
	}
	for _, a := range tensors {
		if a.Encoding != format.Absent || a.Placement != "cpu:0" || !a.Pinned {
			t.Errorf("%+v", a)
		}
	}
}

func describeText(t *testing.T, text string) []format.Tensor {
	t.Helper()
	f, _ := formattest.Dir{"blob": []byte(text)}.Open("blob")
	parts, err := Format.Describe("blob", f)
	if err != nil {
		t.Fatal(err)
	}
	if len(parts) == 0 {
		return nil
	}
	return parts[0].Tensors
}
