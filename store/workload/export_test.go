package workload

import (
	"strings"
	"testing"
)

func mustExport(t testing.TB, c *Catalogue, filter Filter) Export {
	t.Helper()
	e, err := c.Export(filter)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestAScheduleHoldsOnlyForItsVariant(t *testing.T) {
	float, failed := tvmRecord("conv2d_nchw.cuda", convArgs, "1", 0), tvmRecord("conv2d_nchw.cuda", convArgs, "1e9", 4)
	const narrow = "(1, 8, 58, 58, 8) (4, 8, 3, 3, 2, 16, 4) (1, 1)"
	for _, c := range []struct {
		want  State
		texts []string
	}{
		{stateUntuned, []string{conv, convMeta, failed}},
		{statePartial, []string{conv, float}},
		{statePartial, []string{conv + " 1, 1", narrow}},
		{statePartial, []string{float, strings.Replace(failed, "llvm", "cuda", 1)}},
		{stateTuned, []string{convMeta, float, failed}},
		{stateTuned, []string{conv, conv + " 1, 1", float}},
	} {
		catalogue := mustRead(t, c.texts...)
		left, _ := catalogue.Select(Filter{Untuned: true})
		equal(t, []any{len(catalogue.Workloads), catalogue.Workloads[0].State, len(left) == 0}, []any{1, c.want, c.want == stateTuned})
	}
	equal(t, string(mustExport(t, mustRead(t, conv, narrow), Filter{}).Files[shapesFile]), conv+"\n"+narrow+"\n")
}

func TestMixedDTypesAreAVariantOfTheirOwn(t *testing.T) {
	args := strings.Replace(strings.Replace(convArgs, "float32", "uint8", 1), "float32", "int8", 1)
	v := mustRead(t, tvmRecord("conv2d_nchw.cuda", strings.Replace(args, "float32", "int32", 1), "1", 0)).Workloads[0].Variants[0]
	equal(t, v.Form, Form{DType: "uint8,int8,int32", Layout: "NCHW", Target: "llvm"})
}

func TestTheLastTuneLineAndTheFastestRecordWin(t *testing.T) {
	direct := func(timings string, failure int) string {
		return tvmRecord("conv2d_nchw.cuda", convArgs, timings, failure)
	}
	winograd := tvmRecord("conv2d_nchw_winograd.cuda", convArgs, "9", 0)
	e := mustExport(t, mustRead(t,
		conv+" 1, 1\n"+conv+" 2, 2", direct("1, 7", 0)+winograd+direct("3, 3", 0), conv+" 4, 1\n"+conv+" 3, 9", direct("0.1", 6)+direct("5", 0),
	), Filter{})
	equal(t, string(e.Files[tuneFile]), conv+" 3, 9\n")
	equal(t, string(e.Files[autoTVMFile]), direct("3, 3", 0)+winograd)
}

func TestALogThatGrewIsNotCountedTwice(t *testing.T) {
	line := conv + " net\n"
	c := mustRead(t, strings.Repeat(line, 2), strings.Repeat(line, 3), line)
	equal(t, c.Workloads[0].Variants[0].Occurrences, []Occurrence{{Model: "net", Path: "net", Count: 3}})
}

func TestPaddingIsKeptButNeverGuessed(t *testing.T) {
	lopsided := tvmRecord("conv2d_nchw.cuda", strings.Replace(convArgs, "[1, 1, 1, 1]", "[0, 0, 2, 2]", 1), "1", 0)
	c := mustRead(t, conv+" other", lopsided, convMeta)
	has := func(c *Catalogue, model, file string) bool {
		_, found := mustExport(t, c, Filter{Model: model}).Files["ck/dataset/tensor-conv-tensorfs"+file]
		return found
	}
	equal(t, has(c, "other", "-other/shape-64-58-58-3-64-1-0"), true)
	equal(t, has(c, "Net", "-net/shape-64-56-56-3-64-1-1"), true)
	equal(t, has(mustRead(t, lopsided), "", "/shape-64-58-58-3-64-1-0"), true)
	equal(t, string(mustExport(t, c, Filter{}).Files[withModelsFile]), conv+" Net\n"+conv+" other\n")
	equal(t, has(mustRead(t, conv+" net", tvmRecord("conv2d_nchw.cuda", convArgs, "1", 0)), "", "/shape-64-56-56-3-64-1-1"), true)
	both := mustRead(t, convMeta, strings.ReplaceAll(convMeta, "56-56-3-64-1-1", "58-58-3-64-1-0"))
	equal(t, has(both, "", "/shape-64-56-56-3-64-1-1") && has(both, "", "/shape-64-58-58-3-64-1-0"), true)
}

func TestUntunedSelectsVariants(t *testing.T) {
	const narrow = "(1, 8, 58, 58, 8) (4, 8, 3, 3, 2, 16, 4) (1, 1)"
	c := mustRead(t, conv+" done\n"+narrow+" left", conv+" 1, 1")
	for model, want := range map[string]string{"": narrow + "\n", "left": narrow + "\n", "done": ""} {
		e := mustExport(t, c, Filter{Model: model, Untuned: true})
		equal(t, []any{string(e.Files[shapesFile]), e.Workloads}, []any{want, strings.Count(want, "\n")})
	}
	e := mustExport(t, mustRead(t, conv+" 1, 1", tvmRecord("conv2d_nchw.cuda", convArgs, "1e9", 4)), Filter{Untuned: true})
	equal(t, []any{len(e.Files[shapesFile]), len(e.Skipped)}, []any{0, 1})
}

func TestWhatDoesNotConvertIsListed(t *testing.T) {
	dilated := strings.Replace(convArgs, `[1, 1], "float32"`, `[2, 2], "float32"`, 1)
	depthwise := strings.Replace(convArgs, "[64, 64,", "[64, 1,", 1)
	for text, want := range map[string]string{
		dense: "not in the CK entry: it is dense",
		strings.Replace(conv, "(1, 4", "(2, 4", 1):                 "not in the CK entry: its batch is 2",
		strings.Replace(conv, "3, 3", "1, 3", 1):                   "not in the CK entry: its 1x3 kernel",
		strings.Replace(conv, "(1, 1)", "(1, 2)", 1):               "not in the CK entry: its 1x2 stride",
		strings.ReplaceAll(convMeta, "64-56-56-3-64", "3-9-9-3-8"): "not in the shape log: its 3 channels are not a multiple of 4, and its 8 filters",
		tvmRecord("conv2d_nchw.cuda", dilated, "1", 0):             "not in the shape log: it is dilated",
		tvmRecord("depthwise_conv2d_nchw.cuda", depthwise, "1", 0): "not in the CK entry: it has 64 groups",
		tvmRecord("conv2d_transpose_nchw.cuda", convArgs, "1", 0):  `"conv2d_transpose_nchw.cuda" (1 record in "f") is not in the catalogue`,
	} {
		if got := string(mustExport(t, mustRead(t, text), Filter{}).Files[skippedFile]); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
