package read_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

const weightsFile = "model.safetensors"

func tensorsOf(count, elements int) (tensors []Tensor) {
	for i := range count {
		tensors = append(tensors, Weights(fmt.Sprintf("t%05d", i), uint64(i), elements))
	}
	return tensors
}

// openWatched opens a model's weights with nothing cached. onRead gets every read of a pack, and may fail it.
func openWatched(t *testing.T, s *store.Store, added store.Added, onRead disk.Hook) *read.File {
	r := Must(repo.Open(s.Dir(), func(op disk.Op) error {
		if op.Verb == disk.Read && strings.HasPrefix(op.Path, pack.Dir) {
			return onRead(op)
		}
		return nil
	}))
	file := Must(Must(read.Local(r).Tree(added.Layout)).Open(weightsFile))
	t.Cleanup(r.Close)
	t.Cleanup(func() { Check(t, file.Close()) })
	return file
}

// readAsAMount reads a range in the steps that the kernel takes for an ordinary user.
func readAsAMount(file *read.File, from, to int64) (content []byte, err error) {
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

func wantContent(t *testing.T, file *read.File, files Files) {
	t.Helper()
	if got, err := readAsAMount(file, 0, file.Size()); err != nil || !bytes.Equal(got, files[weightsFile]) {
		t.Errorf("%d bytes that are not the file's (error: %v)", len(got), err)
	}
}

// countReads reads a range of a new store's only model, and returns what that took of the packs.
func countReads(t *testing.T, tensors []Tensor, from, to int64) (reads, size, stored int64) {
	s, files := OpenStore(t), Model(tensors...)
	var mu sync.Mutex
	added := Add(t, s, "m", files)
	file := openWatched(t, s, added, func(op disk.Op) error {
		mu.Lock()
		defer mu.Unlock()
		reads, size = reads+1, size+op.End-op.Start
		return nil
	})
	reads, size, to = 0, 0, min(to, file.Size())
	if got := Must(readAsAMount(file, from, to)); !bytes.Equal(got, files[weightsFile][from:to]) {
		t.Error("these are not the file's bytes")
	}
	return reads, size, added.Stored
}

func TestAStreamReadsSmallTensorsTogether(t *testing.T) {
	// It takes the first request to tell a stream, and that has the header and a few tensors.
	if reads, _, _ := countReads(t, tensorsOf(300, 4096), 0, math.MaxInt64); reads > 30 {
		t.Errorf("300 tensors took %d reads", reads)
	}
}

func TestAStreamReadsLargerTensorsOnlyOnce(t *testing.T) {
	if _, size, stored := countReads(t, tensorsOf(40, 24<<10), 0, math.MaxInt64); size > stored*3/2 {
		t.Errorf("%d stored bytes took reads of %d", stored, size)
	}
}

func TestAReadAtRandomTakesOnlyItsOwnTensors(t *testing.T) {
	if _, size, _ := countReads(t, tensorsOf(200, 64), 32<<10, 36<<10); size > 8<<10 {
		t.Errorf("4 KiB took reads of %d bytes", size)
	}
}

func TestRegionsEndWithinChunksAndBetweenThem(t *testing.T) {
	tensors := append(tensorsOf(1100, 256), Weights("u none", 1, 0), Weights("v large", 1, 5<<20))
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
	s, files := OpenStore(t), Model(tensorsOf(100, 4096)...)
	added := Add(t, s, "m", files)
	const sector, bad = 4096, 200 * 4096

	unreadable := func(op disk.Op) error {
		if op.Start < bad+sector && bad < op.End {
			return syscall.EIO
		}
		return nil
	}
	wantContent(t, openWatched(t, s, added, unreadable), files)

	packs := Must(filepath.Glob(filepath.Join(s.Dir(), pack.Dir, "*")))
	content := Must(os.ReadFile(packs[0]))
	zeroed := func(sectors int) *read.File {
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
