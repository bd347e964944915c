//go:build linux

package adopt

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

// counting returns a hook that counts the operations with a verb on the paths that match a pattern.
func counting(count *atomic.Int64, verb disk.Verb, pattern string) disk.Hook {
	return func(op disk.Op) error {
		if op.Verb == verb && storetest.Must(filepath.Match(pattern, op.Path)) {
			count.Add(1)
		}
		return nil
	}
}

// manyFiles have 8 KiB each, and no format of their own.
func manyFiles(n int) modeltest.Files {
	files := modeltest.Files{}
	for i := range n {
		files[fmt.Sprintf("%d/weight%d", i%2, i)] = modeltest.Weights("w", uint64(10+i), 4096).Data
	}
	return files
}

func TestSmallFilesShareTheFreeingOfATightRelease(t *testing.T) {
	x, files := newFixture(t), manyFiles(40)
	x.dir = filepath.Join(storetest.Must(filepath.EvalSymlinks(newLoopDisk(t).dir)), "folder")
	files.WriteTo(t, x.dir)
	x.with(x.absorbAll)
	// Each survey of the folder ends by syncing its whole disk.
	var surveys atomic.Int64
	storetest.Must(x.release(hooks{inFolder: counting(&surveys, disk.Sync, ".")}, ReleaseOptions{}))
	if surveys.Load() > 4 {
		t.Errorf("%d files took %d surveys", len(files), surveys.Load())
	}
	for name, content := range files {
		x.wantPlain(name, content)
	}
}

func TestTheFilesBesideAManifestAreExaminedOnce(t *testing.T) {
	reads := func(n int) int64 {
		x, files := newFixture(t), manyFiles(n)
		files["0/model.onnx"], files["1/model.onnx"] = []byte("\x08\x07"), []byte("\x08\x07")
		files.WriteTo(t, x.dir)
		var count atomic.Int64
		storetest.Check(t, x.try(hooks{inStore: counting(&count, disk.Read, "packs/*")}, func(f *Folder) error {
			return f.Absorb(t.Context(), nil)
		}))
		return count.Load()
	}
	if few, many := reads(10), reads(60); many > 7*few {
		t.Errorf("10 files took %d reads of the store, and 60 took %d", few, many)
	}
}

func TestAManifestThatArrivesDuringARoundIsFound(t *testing.T) {
	x, files := newFixture(t), modeltest.ONNX(weights)
	modeltest.Files{"old/model.onnx_data": files["model.onnx_data"]}.WriteTo(t, x.dir)
	storetest.Check(t, os.Chtimes(x.path("old"), time.Time{}, time.Unix(1e9, 0)))
	x.with(func(f *Folder) {
		finder := f.newFinder()
		before := storetest.Must(finder.holdsTensors("old/model.onnx_data"))
		files.WriteTo(t, x.path("old"))
		if after := storetest.Must(finder.holdsTensors("old/model.onnx_data")); before || !after {
			t.Errorf("it holds tensors: %t without its manifest, and %t with it", before, after)
		}
	})
}

func TestHolesAreNeitherReadNorCountedAsSaved(t *testing.T) {
	x := newFixture(t)
	storetest.Check(t, os.RemoveAll(x.dir))
	for name, size := range map[string]int64{"huge": 2 << 30, "modest": 1 << 20} {
		modeltest.Files{name: weights.Data[:4096]}.WriteTo(t, x.dir)
		storetest.Check(t, os.Truncate(x.path(name), size))
	}
	x.with(func(f *Folder) {
		var largest int64
		storetest.Check(t, f.Absorb(t.Context(), func(_, total int64) { largest = max(largest, total) }))
		status := x.status(f)
		got := fmt.Sprint(largest, status.Absorbed, status.Plain-status.Holes, status.LeftAlone)
		if want := "1048576 1 8192 [{huge 2147483648 more than 99% of it is holes}]"; got != want || status.Stored > 16<<10 {
			t.Errorf("the bytes read, the absorbed files, the data and what is left are %s, want %s; %d bytes are stored", got, want, status.Stored)
		}
	})
}
