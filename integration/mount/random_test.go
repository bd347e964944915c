//go:build linux

package mount

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

var (
	randomSeed  = flag.Uint64("seed", 1, "the seed of TestRandomCommands")
	randomSteps = flag.Int("steps", harness.Rounds(30), "how many steps each worker of TestRandomCommands takes")
)

const workers, namesEach = 3, 3

// variant is a tree that shares tensors, or the bases of deltas, with others.
type variant struct {
	files harness.Files
	dir   string
}

func makeVariants(t *testing.T) (variants []*variant) {
	bases := [][]byte{harness.Weights(1, 1100<<10), harness.Weights(2, 1100<<10)}
	for i := range uint64(8) {
		files := harness.Files{
			weightsFile:                      harness.Safetensors(map[string][]byte{"tuned": harness.Tuned(i, bases[i%2]), "shared": harness.Weights(10+i%3, 200<<10)}),
			fmt.Sprintf("notes/%d.txt", i%4): []byte("notes"),
		}
		variants = append(variants, &variant{files, files.Write(t, t.TempDir())})
	}
	return variants
}

// worker changes only names of its own, so it knows what they must show
// whatever the others do to the chunks beneath.
type worker struct {
	t        *testing.T
	store    *harness.Store
	mounts   []*harness.Mount
	random   *rand.Rand
	variants []*variant
	names    []string
	// history is the plain model: each name's versions, oldest first.
	history map[string][]*variant
	ids     map[*variant]string
	holders []*holder
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (w *worker) push(name string, v *variant) {
	if versions := w.history[name]; len(versions) == 0 || versions[len(versions)-1] != v {
		w.history[name] = append(versions, v)
	}
}

func (w *worker) step() {
	name, choice := pick(w.random, w.names), w.random.IntN(10)
	versions := w.history[name]
	if len(versions) == 0 || choice < 2 {
		v := pick(w.random, w.variants)
		w.ids[v] = addDir(w.store, name, v.dir)
		w.push(name, v)
		return
	}
	v := pick(w.random, versions)
	ref := name + "@" + w.ids[v]
	switch choice {
	case 2:
		other := pick(w.random, w.names)
		w.store.Run("tag", ref, other)
		w.push(other, v)
	case 3, 4:
		w.store.Run("rm", name)
		delete(w.history, name)
	case 5:
		w.store.Run("rm", ref)
		w.history[name] = slices.DeleteFunc(versions, func(other *variant) bool { return other == v })
	case 6, 7:
		w.store.Run("gc")
	case 8:
		w.store.Run("warm", ref, fmt.Sprint("--drop=", w.random.IntN(2) == 0))
	case 9:
		w.releaseAllBut(1)
		path := pick(w.random, w.mounts).Path("snapshots", w.ids[v], weightsFile)
		w.holders = append(w.holders, hold(w.t, pick(w.random, holds), path, v.files[weightsFile]))
	}
}

func (w *worker) releaseAllBut(keep int) {
	for ; len(w.holders) > keep; w.holders = w.holders[1:] {
		w.holders[0].check()
		w.holders[0].release()
	}
}

func (w *worker) check() {
	for _, m := range w.mounts {
		for _, name := range w.names {
			if versions := w.history[name]; len(versions) == 0 {
				absent(w.t, m.Path("models", name))
			} else {
				versions[len(versions)-1].files.Check(w.t, m.Path("models", name))
			}
		}
	}
}

// readAny reads another worker's model, which may change or go at any moment.
// Once open it must be whole, and the file that its ID says.
func (w *worker) readAny() {
	path := pick(w.random, w.mounts).Path("models", workerName(w.random.IntN(workers), w.random.IntN(namesEach)), weightsFile)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	must(w.t, err)
	defer file.Close()
	must(w.t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
	data, err := io.ReadAll(file)
	must(w.t, err)
	id := make([]byte, 64)
	_, err = unix.Fgetxattr(int(file.Fd()), idAttribute, id)
	must(w.t, err)
	equal(w.t, path, hash(data), string(id))
}

func workerName(worker, name int) string { return fmt.Sprintf("run%d/by%d", name, worker) }

func TestRandomCommands(t *testing.T) {
	s, variants := harness.NewStore(t), makeVariants(t)
	mounts := []*harness.Mount{s.Mount(), s.Mount()}
	var running sync.WaitGroup
	for i := range workers {
		running.Go(func() {
			t.Run(fmt.Sprint("worker", i), func(t *testing.T) {
				w := &worker{
					t: t, store: &harness.Store{T: t, Dir: s.Dir}, mounts: mounts, variants: variants,
					random: rand.New(rand.NewPCG(*randomSeed, uint64(i))), history: map[string][]*variant{}, ids: map[*variant]string{},
				}
				for name := range namesEach {
					w.names = append(w.names, workerName(i, name))
				}
				for range *randomSteps {
					w.step()
					w.check()
					w.readAny()
				}
				w.store.Run("gc")
				w.releaseAllBut(0)
			})
		})
	}
	running.Wait()
	s.Run("verify")
	for _, m := range mounts {
		equal(t, "log", m.Log(), "")
	}
}
