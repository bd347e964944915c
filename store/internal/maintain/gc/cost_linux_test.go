package gc_test

import (
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

// opensOf counts how often a file is opened while work runs, up to the length of the kernel's queue.
func opensOf(t *testing.T, path string, work func()) (opens int) {
	watcher := storetest.Must(unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC))
	defer unix.Close(watcher)
	// The kernel merges an event with an equal one before it, so the closes are needed too.
	storetest.Must(unix.InotifyAddWatch(watcher, path, unix.IN_OPEN|unix.IN_CLOSE))
	work()
	events := make([]byte, 1<<20)
	size, err := unix.Read(watcher, events)
	NoError(t, err)
	return size / unix.SizeofInotifyEvent / 2
}

func TestNoCommandOpensTheIndexForEachTensor(t *testing.T) {
	const count = 2000
	s, tensors := storetest.OpenStore(t), make([]modeltest.Tensor, count)
	for i := range tensors {
		tensors[i] = modeltest.Floats(fmt.Sprint("w", i), float32(i))
	}
	model := storetest.Model(tensors...)
	storetest.Add(t, s, "first", storetest.Text("creates the index"))
	for _, command := range []struct {
		name string
		run  func()
	}{
		{"add", func() { storetest.Add(t, s, "m", model) }},
		{"du", func() { storetest.Must(s.Measure(t.Context())) }},
		{"gc", func() { storetest.Must(s.GC(t.Context(), store.GCOptions{})) }},
		{"verify", func() { storetest.WantSound(t, s) }},
	} {
		if opens := opensOf(t, filepath.Join(s.Dir(), "index.db"), command.run); opens > count/10 {
			t.Errorf("%s opened the index %d times for %d tensors", command.name, opens, count)
		}
	}
}
