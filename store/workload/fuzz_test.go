package workload

import (
	"encoding/json"
	"io/fs"
	"path"
	"strings"
	"testing"
)

// checkRoundTrip wants each workload back from each notation, unless it was listed as skipped.
func checkRoundTrip(t *testing.T, c *Catalogue) {
	if _, err := json.Marshal(c.Workloads); err != nil {
		t.Fatal(err)
	}
	for _, model := range c.Models {
		if !fs.ValidPath(model) || path.Base(model) != model || model == "." {
			t.Fatalf("%q cannot name a directory", model)
		}
	}
	e := mustExport(t, c, Filter{})
	entry := map[string][]byte{}
	for name, text := range e.Files {
		if inside, ok := strings.CutPrefix(name, "ck/dataset/tensor-conv-tensorfs/"); ok {
			entry[inside] = text
		}
	}
	check := func(format Format, again *Catalogue, err error) {
		t.Helper()
		got, want := map[string]bool{}, map[string]bool{}
		for _, w := range c.Workloads {
			want[w.Shape] = true
		}
		for _, skipped := range e.Skipped {
			if skipped.From == string(format) {
				delete(want, skipped.What)
			}
		}
		if err != nil && len(want) > 0 {
			t.Fatal(err)
		} else if err == nil {
			for _, w := range again.Workloads {
				got[w.Shape] = true
			}
		}
		equal(t, got, want)
	}
	again, err := readEntry(t, entry)
	check(formatCK, again, err)
	for _, file := range []string{shapesFile, withModelsFile} {
		again, err = catalogueOf(string(e.Files[file]))
		check(formatShapeLog, again, err)
	}
	for _, file := range []string{tuneFile, autoTVMFile} {
		if text := string(e.Files[file]); text != "" {
			equal(t, string(mustExport(t, mustRead(t, text), Filter{}).Files[file]), text)
		}
	}
}

func fuzzFile(f *testing.F, seeds ...string) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := catalogueOf(text); err == nil {
			checkRoundTrip(t, c)
		} else if !strings.HasPrefix(err.Error(), "f") {
			t.Fatalf("%v does not name the file", err)
		}
	})
}

func FuzzShapeLog(f *testing.F) {
	fuzzFile(f, "title\r\n"+conv+" /m/net-quantized.json\n"+dense+" net", conv+" 3, 1.5, 2\n"+dense+" 4, 1")
}

func FuzzAutoTVM(f *testing.F) {
	fuzzFile(f,
		tvmRecord("conv2d_nchw.cuda", convArgs, "1, 2", 0),
		tvmRecord("group_conv2d_nhwc", `["TENSOR", [1, 5, 5, 8], "int8"], ["TENSOR", [3, 3, 4, 6], "int8"], 1, [0, 1], 1, 2, "int32"`, "1", 0),
		tvmRecord("dense", `["TENSOR", [1, 8], "int8"], ["TENSOR", [128, 8], "int8"], null, null`, "1", 0))
}

func FuzzCK(f *testing.F) {
	sidecar := indented(ckShape{64, 56, 56, 3, 64, 1, 1})
	for _, model := range []string{"Net", "17", "(a", "a(1,2)", "a/b", "x.json.json", "a(1)(2"} {
		f.Add([]byte(strings.Replace(convMeta, "Net", model, 1)), sidecar)
	}
	f.Fuzz(func(t *testing.T, meta, sidecar []byte) {
		if c, err := readEntry(t, map[string][]byte{ckMetaPath: meta, "shape-64-56-56-3-64-1-1.json": sidecar}); err == nil {
			checkRoundTrip(t, c)
		}
	})
}
