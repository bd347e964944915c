package remote_test

import (
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	. "tensorfs/store/internal/testutil/modeltest"
)

func TestCopiesTravelWithTheirSourceOrAlone(t *testing.T) {
	a, copies := newMachine(t), Copies(Matrix("w", 1, 1600, 736))
	names := []string{"source", "f16", "transposed", "q8", "q4", "int8-rows"}
	for _, name := range names {
		a.add(name, copies[name])
	}
	together := newBucket(t)
	a.push(together)
	if here, there := sizeOf(glob(a.Dir(), "packs/*")...), together.size(wire.Packs); there > here*101/100 {
		t.Errorf("%d bytes take %d at the remote", here, there)
	}
	together.wantSound()
	for _, name := range names[1:] {
		newMachine(t).attach(together, store.AttachOptions{}).wantFiles(name, copies[name])
		b := newMachine(t)
		b.pull(together, name)
		b.wantFiles(name, copies[name])
	}

	alone := newBucket(t)
	a.push(alone, "q8")
	want(t, "chunks of tensors", alone.largeChunks(), 2)
	restored(t, alone).wantFiles("q8", copies["q8"])
}
