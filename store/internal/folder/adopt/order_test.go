//go:build linux

package adopt

import (
	"testing"

	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

func TestAQuantizedFileWaitsForItsLargerSource(t *testing.T) {
	x, copies := newFixture(t), modeltest.Copies(modeltest.Matrix("w", 1, 1024, 1024))
	source := copies["source"]["model.safetensors"]
	modeltest.Files{"q8.gguf": copies["q8"]["model.gguf"], "source.safetensors": source}.WriteTo(t, x.dir)
	estimate := storetest.Must(Estimate(t.Context(), x.repo(), x.dir, settings, nil))
	x.with(func(f *Folder) {
		x.absorbAll(f)
		if stored := x.status(f).Stored; max(stored, estimate.Stored) > int64(len(source))*8/10 {
			t.Errorf("the folder takes %d bytes, and the estimate was %d", stored, estimate.Stored)
		}
	})
}
