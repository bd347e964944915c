package torch

import (
	"fmt"
	"strings"
	"testing"

	"tensorfs/store/internal/format/formattest"
)

// exported describes a float16 tensor in the member weight_0.
func exported(name string, offset int, sizes, strides []int) string {
	list := func(numbers []int) string {
		var items []string
		for _, n := range numbers {
			items = append(items, fmt.Sprintf(`{"as_int": %d}`, n))
		}
		return strings.Join(items, ",")
	}
	return fmt.Sprintf(`%q: {"path_name": "weight_0", "use_pickle": false, "tensor_meta": {"dtype": 6, "sizes": [%s], "strides": [%s],
		"storage_offset": {"as_int": %d}, "layout": 7, "device": {"type": "cuda", "index": 1}}}`, name, list(sizes), list(strides), offset)
}

func config(payloads ...string) string { return `{"config": {` + strings.Join(payloads, ",") + "}}" }

func pt2(weights string, more ...string) string {
	return zipped(aligned, append([]string{"data/weights/weight_0", values, "data/weights/model_weights_config.json", weights}, more...)...)
}

var exportedMatrix = exported("w", 0, []int{2, 3}, []int{3, 1})

func TestExportedPrograms(t *testing.T) {
	const (
		storage  = " uint8[12] " + values + " is a storage whose tensors could not be read"
		unplaced = " cannot be placed by its config\ndata/weights/weight_0" + storage
	)
	one := config(exportedMatrix)
	with := func(old, changed string) string { return pt2(strings.Replace(one, old, changed, 1)) }
	for name, test := range map[string]struct{ file, want string }{
		"views": {
			pt2(config(exportedMatrix, exported("row", 3, []int{3}, []int{1}), exported("t", 0, []int{3, 2}, []int{1, 3}))),
			"row float16[3] ddeeff\nt float16[3 2] " + values + " is a strided view (strides [1 3])\nw" + matrix,
		},
		"constants": {
			pt2(one, "data/constants/weight_0", values, "data/constants/model_constants_config.json", one),
			"constants.w" + matrix + "\nw" + matrix,
		},
		"two programs":   {pt2(one, "data/weights/other_weights_config.json", one), "model.w" + matrix + "\nother.w" + matrix},
		"pickled":        {with("false", "true"), "w" + storage},
		"no JSON":        {pt2(one[:20]), "data/weights/weight_0" + storage},
		"unknown dtype":  {with(`"dtype": 6`, `"dtype": 99`), "w unknown[]" + unplaced},
		"symbolic size":  {with(`"as_int": 2`, `"as_expr": {}`), "w float16[]" + unplaced},
		"missing member": {with("weight_0", "weight_1"), "w float16[]" + unplaced},
		"too long":       {with(`"as_int": 2`, `"as_int": 3`), "w float16[3 3]" + unplaced},
	} {
		if got := describe(t, alone(test.file)); got != test.want {
			t.Errorf("%s:\ngot  %s\nwant %s", name, got, test.want)
		}
	}
	part := formattest.Examine(t, alone(pt2(one)), Format).Parts["blob"]
	if part.Regions[0].DType != "float16" || part.Tensors[0].Placement != "cuda:1" {
		t.Errorf("got %+v", part)
	}
}

func FuzzExportedConfig(f *testing.F) {
	f.Add(config(exportedMatrix))
	f.Fuzz(func(t *testing.T, text string) {
		if report := formattest.Examine(t, alone(pt2(text)), Format); len(report.Damage) > 0 {
			t.Fatal(report.Damage[0])
		}
	})
}
