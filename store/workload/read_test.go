package workload

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"tensorfs/store/internal/format"
)

const (
	conv     = "(1, 4, 58, 58, 16) (4, 4, 3, 3, 4, 16, 4) (1, 1)"
	convText = "conv2d n=1 c=64 f=64 size=58x58 kernel=3x3 stride=1x1"
	dense    = "(1, 512) (8, 128, 128, 4) dense"
	convArgs = `["TENSOR", [1, 64, 56, 56], "float32"], ["TENSOR", [64, 64, 3, 3], "float32"], [1, 1], [1, 1, 1, 1], [1, 1], "float32"`
	convMeta = `{"dataset_files": ["shape-64-56-56-3-64-1-1"], "tags": ["tensor-conv"],
		"desc_dataset_files": {"shape-64-56-56-3-64-1-1": {"name": "Net conv/2 input 56x56x64 filter 3x3x64 stride 1 pad 1"}}}`
)

func tvmRecord(task, args, timings string, failure int) string {
	return fmt.Sprintf(`{"input": ["llvm", %q, [%s], {}], "config": {"index": 7}, "result": [[%s], %d, 1, 2], "version": 0.2}`+"\n",
		task, args, timings, failure)
}

// catalogueOf reads each text as one file.
func catalogueOf(texts ...string) (*Catalogue, error) {
	b := newBuilder()
	for i, text := range texts {
		r := &reader{emit: func(found record) { b.add(i, found) }}
		if err := r.file("f", strings.NewReader(text)); err != nil {
			return nil, err
		}
		b.foreign = append(b.foreign, r.skipped("f")...)
	}
	return b.finish(), nil
}

func mustRead(t testing.TB, texts ...string) *Catalogue {
	t.Helper()
	c, err := catalogueOf(texts...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func equal(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestIDIsTheHashOfTheShape(t *testing.T) {
	w := mustRead(t, conv).Workloads[0]
	equal(t, w.Shape, convText)
	equal(t, w.ID.String(), "4328430eb1ae9dab04aba94512764cb9ca20d5a945886ac0c4ed19077af72ae1") // from b3sum
}

func TestGeometry(t *testing.T) {
	tensors := func(data, weight, rest string) string {
		return fmt.Sprintf(`["TENSOR", [%s], "float32"], ["TENSOR", [%s], "float32"], %s, "float32"`, data, weight, rest)
	}
	task := func(name, data, weight, rest string) string {
		return tvmRecord(name, tensors(data, weight, rest), "1", 0)
	}
	for _, c := range []struct {
		text, shape string
		macs        int
	}{
		{conv, convText, 56 * 56 * 64 * 64 * 9},
		{convMeta, convText, 56 * 56 * 64 * 64 * 9},
		{dense, "dense n=1 c=512 f=1024", 512 * 1024},
		{"(2, 2, 17, 23, 12) (3, 2, 1, 7, 3, 16, 4) (2, 1)", "conv2d n=2 c=24 f=48 size=17x23 kernel=1x7 stride=2x1", 2 * 9 * 17 * 24 * 48 * 7},
		{`{"dataset_files": ["shape-3-10-20-5-8-2-1"], "tags": ["tensor-conv"]}`, "conv2d n=1 c=3 f=8 size=12x22 kernel=5x5 stride=2x2", 4 * 9 * 3 * 8 * 25},
		{task("conv2d_nchw.cuda", "1, 64, 56, 56", "64, 64, 3, 3", "1, 1, 1"), convText, 56 * 56 * 64 * 64 * 9},
		{task("conv2d_nhwc.cuda", "1, 10, 20, 3", "5, 1, 3, 8", "[1, 2], [0, 1, 2, 3], [1, 1]"), "conv2d n=1 c=3 f=8 size=12x24 kernel=5x1 stride=1x2", 8 * 12 * 3 * 8 * 5},
		{task("conv2d_nchw.cuda", "1, 4, 9, 9", "8, 4, 3, 3", "[1, 1], [1, 2], [2, 2]"), "conv2d n=1 c=4 f=8 size=11x13 kernel=3x3 stride=1x1 dilation=2x2", 7 * 9 * 4 * 8 * 9},
		{task("depthwise_conv2d_nchw.cuda", "1, 8, 5, 5", "8, 2, 3, 3", "1, 0, 1"), "conv2d n=1 c=8 f=16 size=5x5 kernel=3x3 stride=1x1 groups=8", 9 * 16 * 9},
		{task("depthwise_conv2d_nhwc.arm_cpu", "1, 5, 5, 8", "3, 3, 8, 2", "1, 0, 1"), "conv2d n=1 c=8 f=16 size=5x5 kernel=3x3 stride=1x1 groups=8", 9 * 16 * 9},
		{task("group_conv2d_nchw.cuda", "1, 8, 5, 5", "6, 4, 3, 3", "1, 0, 1, 2"), "conv2d n=1 c=8 f=6 size=5x5 kernel=3x3 stride=1x1 groups=2", 9 * 6 * 4 * 9},
		{task("dense_nopack.x86", "4, 2048", "1000, 2048", "null"), "dense n=4 c=2048 f=1000", 4 * 2048 * 1000},
	} {
		w := mustRead(t, c.text).Workloads[0]
		equal(t, []any{w.Shape, w.MACs}, []any{c.shape, c.macs})
	}
}

func TestModelNames(t *testing.T) {
	for path, want := range map[string]string{
		"/models/resnet18_v1-quantized.json": "resnet18_v1",
		"mobilenet1.0":                       "mobilenet1.0",
		`C:\Program Files (x86)\my net.json`: "my net",
		"/runs #2/net.json":                  "net",
		`C:\runs #2\net.json`:                "net",
		"/runs 2, b/net.json":                "net",
		"../3d-unet/":                        "3d-unet",
		"3d-unet.onnx":                       "3d-unet.onnx",
		"densenet":                           "densenet",
	} {
		c := mustRead(t, conv+" "+path+"\n"+dense+" "+path)
		equal(t, c.Models, []string{want})
		selected, _ := c.Select(Filter{Model: path})
		equal(t, len(selected), 2)
	}
}

func TestUntidyLogsReadAsCleanOnes(t *testing.T) {
	for _, clean := range []string{
		conv + " /m/net.json\n" + dense + "\n",
		conv + " 3, 1.5, 2\n" + conv + " 4, 1\n",
		tvmRecord("conv2d_nchw.cuda", convArgs, "1", 0),
	} {
		wide := []byte{0xff, 0xfe}
		for _, unit := range utf16.Encode([]rune(clean)) {
			wide = append(wide, byte(unit), byte(unit>>8))
		}
		for _, untidy := range []string{
			strings.ReplaceAll(clean, "\n", "\r\n"),
			"\ufeff" + clean,
			"\n\ufeff" + clean,
			string(wide),
			"\n \n" + strings.ReplaceAll(clean, "\n", "\n\t\n"),
			"  " + strings.NewReplacer(" ", " \t ", "\n", " \n").Replace(clean),
			strings.TrimSpace(clean),
			"Shapes (Dec 25, 2026)\n" + clean,
			"(N, C, H, W, c) kernel stride\n" + clean,
			"[run 7]\n" + clean,
			"# a note\nTitle\n# another\n" + clean,
		} {
			equal(t, mustRead(t, untidy), mustRead(t, clean))
		}
	}
}

func TestBadInputIsRefusedWithItsLine(t *testing.T) {
	good := tvmRecord("conv2d_nchw.cuda", convArgs, "1", 0)
	for text, want := range map[string]string{
		"":                                     "f holds no workloads",
		"only a title":                         "f holds no workloads",
		"one\ntwo\n" + conv:                    `f:2: "two" is neither`,
		conv + "\n\nlate title":                `f:3: "late title" is neither`,
		conv[1:] + "\n" + conv:                 "f:1: ",
		"(1\n" + conv:                          "f:1: a parenthesis",
		conv + "\r" + conv:                     "f:1: it holds a carriage return",
		conv + conv:                            "f:1: it is neither",
		conv + " net " + conv:                  "is not a model's path",
		conv + " # note":                       "is not a model's path",
		conv + " a.json # note":                "is not a model's path",
		conv + " a.json 17, 4.8":               "is not a model's path",
		conv + " a.json # on 2024/01/02":       "is not a model's path",
		conv + " a.json #see old/b.json":       "is not a model's path",
		conv + " a # see old/b.json":           "is not a model's path",
		conv + " a 17, 4.8 ms/op":              "is not a model's path",
		conv + " nan, nan":                     "not a schedule's index",
		"// note\n{\n}":                        "f:1: it is not the JSON",
		conv + " /m/..":                        "does not end in a name",
		conv + " a\x1b[2J":                     "control character",
		conv + " caf\xe9":                      "not UTF-8",
		conv + " " + strings.Repeat("x", 256):  "does not end in a name",
		conv + " 3, fast":                      `f:1: "fast" is not a timing`,
		conv + " 3":                            "f:1: it is cut short",
		conv + " nan, 1.0":                     "not a schedule's index",
		conv + " 3, NaN":                       "not a timing",
		conv + " -3, 1":                        "not a schedule's index",
		conv + " 3 1.5 2.5":                    "not a schedule's index",
		conv + " 3, 1\n" + conv:                "f:2: it belongs in a shape log",
		conv + "\n" + good:                     "f:2: it belongs in",
		dense + "ly":                           "f:1: it is neither",
		"(1, 512) (8, 127, 128, 4) dense":      "do not fit",
		"(1, 5x2) (8, 128, 128, 4) dense":      `"5x2" is not a whole number`,
		"(0, 512) (8, 128, 128, 4) dense":      "size of 0",
		strings.Replace(conv, "4", "5", 1):     "does not fit its input",
		strings.Replace(conv, "58", "2", 1):    "does not fit its 2x58 input",
		conv[:len(conv)-2] + "0)":              "size of 0",
		conv + "\n" + strings.Repeat("x", 2e6): "f:2: the line is longer",
		good + good[:90]:                       "f:2: it is not an AutoTVM record",
		good[1:] + good:                        "f:1: ",
		`{"i": [], "r": []}`:                   "format 0.2",
		`{"input": [1]}`:                       `its "input"`,
		tvmRecord("dense", convArgs, "", 0):    `its "result"`,
		"{\n\"tags\": [],\n}":                  "f:3: it is not the JSON",
		"{\n\"dataset_files\": 3}":             "f:2: it is not the JSON",
		"{\n\"CK_CONV_PAD\": 3}":               "lists no dataset_files",

		strings.ReplaceAll(conv, "58", "2000000000"):                        "2^63",
		strings.ReplaceAll(convMeta, "tensor-conv", "tensor-depthwiseconv"): "lack tensor-conv",
		strings.ReplaceAll(convMeta, "-1-1", "-1"):                          "is not shape-C-H-W-K-F-S-P",
	} {
		if _, err := catalogueOf(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100q: got %v, want %q", text, err, want)
		}
	}
}

type textFile struct{ *bytes.Reader }

func (textFile) Close() error { return nil }

func readEntry(t testing.TB, files map[string][]byte) (*Catalogue, error) {
	b := newBuilder()
	r := &reader{emit: func(found record) { b.add(0, found) }}
	err := r.source(t.Context(), "entry", slices.Collect(maps.Keys(files)), func(path string) (format.File, error) {
		if files[path] == nil {
			return nil, fs.ErrNotExist
		}
		return textFile{bytes.NewReader(files[path])}, nil
	})
	return b.finish(), err
}

func TestCKSidecars(t *testing.T) {
	const name = "shape-64-56-56-3-64-1-1"
	sidecar := string(indented(ckShape{64, 56, 56, 3, 64, 1, 1}))
	untagged := `{"dataset_files": ["` + name + `"]}`
	for _, c := range []struct{ meta, file, sidecar, want string }{
		{convMeta, name, "\ufeff" + sidecar, ""},
		{convMeta, "missing", "", ""},
		{untagged, name, sidecar, ""},
		{`{"dataset_files": ["first"]}`, "first", sidecar, ""},
		{untagged, name, `{"CK_DEPTHWISE_PAD": 1}`, "lack tensor-conv"},
		{convMeta, name, `{"CK_CONV_PAD": 1}`, "lacks one of the seven"},
		{convMeta, name, strings.Replace(sidecar, "56", "57", 1), "describes shape-64-57-56"},
		{convMeta, name, "{\n,", name + ".json:2:"},
	} {
		got, err := readEntry(t, map[string][]byte{ckMetaPath: []byte(c.meta), c.file + ".json": []byte(c.sidecar)})
		if c.want == "" {
			equal(t, err, nil)
			equal(t, got.Workloads[0].Shape, convText)
		} else if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
