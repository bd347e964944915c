package tree_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/disk"
	. "tensorfs/store/internal/modeltest"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/repo"
	. "tensorfs/store/internal/storetest"
	"tensorfs/store/internal/tree"
)

const (
	weightsFile = "model.safetensors"
	// twoRegions is a number of tensors.
	twoRegions = 1100
)

func smallTensors(count int) (tensors []Tensor) {
	for i := range count {
		tensors = append(tensors, Weights(fmt.Sprintf("t%05d", i), uint64(i), 256))
	}
	return tensors
}

// openWatched opens a model's weights with nothing cached. onRead gets every read of a pack, and may fail it.
func openWatched(t *testing.T, s *store.Store, added store.Added, onRead disk.Hook) *tree.File {
	r := Must(repo.Open(s.Dir(), func(op disk.Op) error {
		if op.Verb == disk.Read && strings.HasPrefix(op.Path, pack.Dir) {
			return onRead(op)
		}
		return nil
	}))
	file := Must(Must(tree.Local(r).Tree(added.Layout)).Open(weightsFile))
	t.Cleanup(r.Close)
	t.Cleanup(func() { Check(t, file.Close()) })
	return file
}

// readAsAMount reads a range in the steps that the kernel takes for an ordinary user.
func readAsAMount(file *tree.File, from, to int64) (content []byte, err error) {
	const step = 128 << 10
	for offset := from; offset < to; offset += step {
		parts, done, err := file.LendAt(make([]byte, min(step, to-offset)), offset)
		if err != nil {
			return content, err
		}
		content = append(content, slices.Concat(parts...)...)
		done()
	}
	return content, nil
}

func wantContent(t *testing.T, file *tree.File, files Files) {
	t.Helper()
	if got, err := readAsAMount(file, 0, file.Size()); err != nil || !bytes.Equal(got, files[weightsFile]) {
		t.Errorf("%d bytes that are not the file's (error: %v)", len(got), err)
	}
}

func TestSmallTensorsAreReadTogether(t *testing.T) {
	for _, count := range []int{100, twoRegions} { // the first fits into one request
		s, files := OpenStore(t), Model(smallTensors(count)...)
		var reads atomic.Int64
		file := openWatched(t, s, Add(t, s, "m", files), func(disk.Op) error { reads.Add(1); return nil })
		reads.Store(0)
		if wantContent(t, file, files); reads.Load() > 10 {
			t.Errorf("%d tensors took %d reads", count, reads.Load())
		}
	}
}

func TestOneSmallTensorIsReadAlone(t *testing.T) {
	s := OpenStore(t)
	var size atomic.Int64
	file := openWatched(t, s, Add(t, s, "m", Model(smallTensors(200)...)), func(op disk.Op) error { size.Add(op.End - op.Start); return nil })
	size.Store(0)
	Must(readAsAMount(file, file.Size()/2, file.Size()/2+1024))
	if size.Load() > 4096 {
		t.Errorf("1 KiB took reads of %d bytes", size.Load())
	}
}

func TestRegionsEndWithinChunksAndBetweenThem(t *testing.T) {
	tensors := append(smallTensors(twoRegions), Weights("u none", 1, 0), Weights("v large", 1, 5<<20))
	s, files := OpenStore(t), Model(tensors...)
	file := openWatched(t, s, Add(t, s, "m", files), func(disk.Op) error { return nil })
	wantContent(t, file, files)
	random, want := rand.New(rand.NewPCG(1, 1)), files[weightsFile]
	for range 4 {
		got := make([]byte, len(want)-random.IntN(3<<20))
		offset := random.IntN(len(want) - len(got) + 1)
		if _, err := file.ReadAt(got, int64(offset)); err != nil || !bytes.Equal(got, want[offset:][:len(got)]) {
			t.Errorf("other bytes for %d at %d (error: %v)", len(got), offset, err)
		}
	}
}

func TestDamageAmongSmallTensorsIsCorrectedOrFails(t *testing.T) {
	s, files := OpenStore(t), Model(smallTensors(300)...)
	added := Add(t, s, "m", files)
	const sector, bad = 4096, 40 * 4096

	unreadable := func(op disk.Op) error {
		if op.Start < bad+sector && bad < op.End {
			return syscall.EIO
		}
		return nil
	}
	wantContent(t, openWatched(t, s, added, unreadable), files)

	packs := Must(filepath.Glob(filepath.Join(s.Dir(), pack.Dir, "*")))
	content := Must(os.ReadFile(packs[0]))
	zeroed := func(sectors int) *tree.File {
		clear(content[bad:][:sectors*sector])
		Check(t, os.WriteFile(packs[0], content, 0o600))
		return openWatched(t, s, added, func(disk.Op) error { return nil })
	}
	wantContent(t, zeroed(2), files)

	file := zeroed(3)
	if got, err := readAsAMount(file, 0, file.Size()); !errors.Is(err, store.ErrDamaged) || !bytes.HasPrefix(files[weightsFile], got) {
		t.Errorf("more damage than parity covers gave %d bytes and %v", len(got), err)
	}
}
