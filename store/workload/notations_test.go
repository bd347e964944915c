package workload

import (
	"strings"
	"testing"

	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

const (
	gpuFirst  = "(1, 4, 58, 66, 16) (4, 4, 3, 3, 16, 16) (1, 1) 32, 12.5\n"
	gpuSecond = "1 64 58 58 64 64 3 3 1 1 pad, 12.5\n"
	// A strided convolution's input has seven sizes.
	gpuStrided = "(1, 4, 32, 32, 3, 3, 16) (8, 4, 3, 3, 16, 16) (2, 2) 64, 7.25\n1 64 58 58 128 64 3 3 2 2 None, 7.25\n"
)

func TestAGPUTuneLogJoinsTheOtherNotations(t *testing.T) {
	slower := strings.ReplaceAll(gpuFirst+gpuSecond, "12.5", "20")
	c := mustRead(t, conv, gpuFirst+gpuSecond+gpuStrided+slower)
	equal(t, len(c.Workloads), 2)
	equal(t, c.Workloads[0].State, statePartial)
	equal(t, c.Workloads[0].Variants[1].Results[0].Schedule, 32)
	equal(t, c.Workloads[1].Shape, "conv2d n=1 c=64 f=128 size=58x58 kernel=3x3 stride=2x2")
	export := storetest.Must(c.Export(Filter{}))
	equal(t, string(export.Files[gpuTuneFile]), slower+gpuStrided)
	equal(t, len(export.Files[tuneFile]), 0)
}

func TestHalfAGPURecordIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		gpuFirst:                        "f:1: the last record lacks its second line",
		gpuSecond:                       "f:1: it lacks the line before it",
		gpuFirst + gpuFirst + gpuSecond: "f:2: it is not N C H W",
		gpuFirst + gpuSecond + conv:     "f:3: it belongs in a shape log",
	} {
		_, err := catalogueOf(text)
		storetest.WantError(t, err, want)
	}
}

func TestATimingThatIsNoNumberIsAFailure(t *testing.T) {
	c := mustRead(t, tvmRecord("conv2d_nchw.cuda", convArgs, "Infinity", 4)+tvmRecord("conv2d_nchw.cuda", convArgs, "NaN", 0))
	equal(t, c.Workloads[0].State, stateUntuned)
}

func TestAWholeCKRepositoryIsImported(t *testing.T) {
	root := modeltest.Files{
		"dataset/.cm/alias-a-conv":      []byte("1"),
		"dataset/broken/.cm/meta.json":  []byte("{"),
		"dataset/conv/.cm/meta.json":    []byte(convMeta),
		"dataset/images/.cm/meta.json":  []byte(`{"tags": ["jpeg"]}`),
		"dataset/softmax/.cm/meta.json": []byte(`{"dataset_files": ["shape-10-1-1"], "tags": ["tensor-softmax"]}`),
		"program/bench/.cm/meta.json":   []byte("{}"),
	}.Write(t)
	s, dataset := storetest.OpenStore(t), root+"/dataset"
	for _, c := range []struct {
		paths   []string
		skipped int
	}{{[]string{root}, 3}, {[]string{dataset}, 3}, {[]string{dataset + "/softmax", dataset + "/conv", dataset + "/images"}, 2}} {
		results := storetest.Must(Import(t.Context(), s, c.paths...))
		equal(t, len(results), 1)
		equal(t, results[0].Name, "conv")
		equal(t, len(results[0].Skipped), c.skipped)
	}
	_, err := Import(t.Context(), s, dataset+"/softmax")
	storetest.WantError(t, err, "only convolutions are read")
	_, err = Import(t.Context(), s, dataset+"/conv", dataset+"/broken")
	storetest.WantError(t, err, "broken/.cm/meta.json:1")
}
