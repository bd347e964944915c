package crash_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/blake3"

	"tensorfs/integration/internal/harness"
	"tensorfs/store"
	"tensorfs/store/remote"
	"tensorfs/store/view"
)

// inputs are what the commands store. They never change, so all worlds share them.
type inputs struct {
	originals []original
	items     []item
	// hubCache is a Hugging Face cache with the first original as hubName.
	hubCache string
	// source is the URL of a remote, and pullable what it holds.
	source   string
	pullable histories
	// oldStore is a store of format 1, and inOldStore what it holds.
	oldStore   string
	inOldStore histories
}

const (
	hubName     = "org/hub"
	weightsFile = "model.safetensors"
)

// item is something in one of the catalogues.
type item struct {
	key         string // in a world's state
	add, remove []string
	files       harness.Files
	shownAt     string // a pattern for its directory in the mount
}

func newInputs(t *testing.T) *inputs {
	const size = 256 << 10
	in := &inputs{source: "file://" + t.TempDir()}
	for seed := range uint64(3) {
		base := harness.Weights(seed, size)
		for _, own := range [][]byte{base, harness.Tuned(seed, base)} {
			in.originals = append(in.originals, newOriginal(t, map[string][]byte{"own": own, "shared": harness.Weights(9, size)}))
		}
		in.items = append(in.items, neuronEntry(t, seed), neuronFeature(t, seed), workloadLog(t, seed))
	}
	commit := strings.Repeat("a", 40)
	in.hubCache = harness.Files{"models--org--hub/refs/main": []byte(commit)}.Write(t, t.TempDir())
	in.originals[0].files.Write(t, filepath.Join(in.hubCache, "models--org--hub/snapshots", commit))

	s := harness.NewStore(t)
	s.Run("add", in.originals[2].dir, "pulled/a")
	s.Run("add", in.originals[3].dir, "pulled/a")
	s.Run("add", in.originals[5].dir, "pulled/b")
	in.pullable = histories{"pulled/a": {2, 3}, "pulled/b": {5}}
	for _, item := range in.items[:3] {
		s.Run(item.add...)
		in.pullable[item.key] = held
	}
	s.Run("push", in.source)

	old := harness.NewStore(t).Using(harness.ReleaseBinary(t, harness.FirstRelease))
	old.Run("add", in.originals[0].dir, "run/0")
	old.Run("add", in.originals[1].dir, "run/0")
	old.Run("add", in.originals[4].dir, "run/1")
	in.oldStore, in.inOldStore = old.Dir, histories{"run/0": {0, 1}, "run/1": {4}}
	return in
}

func neuronEntry(t *testing.T, n uint64) item {
	version := fmt.Sprint("2.14.", n)
	dir, cache := "neuronxcc-"+version+"/MODULE_1+ade7b014", t.TempDir()
	files := harness.Files{"model.hlo_module.pb": harness.Weights(20+n, 40_000), "model.neff": []byte(version), "model.done": {}}
	files.Write(t, filepath.Join(cache, dir))
	return item{"@neuron entry " + version, []string{"neuron", "import", cache}, []string{"neuron", "rm", "-v", version}, files, "neuron/cache/" + dir}
}

func neuronFeature(t *testing.T, n uint64) item {
	version, files := fmt.Sprint("2.15.", n), harness.Files{"graph.pb": harness.Weights(30+n, 40_000)}
	add := []string{"neuron", "add", files.Write(t, t.TempDir()), "-m", "org/m", "-v", version, "--shape", "ids=4x512",
		"--precision", "torch.float32", "--cores", "1", "--model-hash", "aa", "--neuron-hash", "bb", "--model-type", "bert"}
	return item{"@neuron feature " + version, add, []string{"neuron", "rm", "-v", version}, files, "neuron/" + version + "/bert/aa/bb"}
}

func workloadLog(t *testing.T, n uint64) item {
	name := fmt.Sprint("shapes", n, ".log")
	files := harness.Files{name: fmt.Appendf(nil, "(%d, 512) (8, 128, 128, 4) dense\n", n+1)}
	add := []string{"workload", "import", filepath.Join(files.Write(t, t.TempDir()), name)}
	return item{"@workload " + name, add, []string{"workload", "rm", name}, files, "workloads/sources/*"}
}

// world is a store, the remote that it pushes to, and what they must hold.
type world struct {
	*inputs
	t      *testing.T
	store  *harness.Store
	random *rand.Rand
	// scratch is emptied after each command.
	scratch string
	backup  string

	// now has the models' histories. Everything else has a key that starts with @, which no name can, and the value held.
	now histories
}

var held = []int{0}

func warmKey(original int) string { return fmt.Sprint("@warm ", original) }

const backupPrefix = "@backup "

// backupKeys lists what a remote holds after a store in this state has pushed to it.
func backupKeys(state histories) (keys []string) {
	for key, versions := range state {
		if strings.HasPrefix(key, "@warm") || strings.HasPrefix(key, backupPrefix) {
			continue
		}
		for _, version := range versions {
			keys = append(keys, fmt.Sprint(backupPrefix, key, " ", version))
		}
	}
	return keys
}

// keys returns those of the present state that have a prefix.
func (w *world) keys(prefix string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.now)), func(key string) bool { return !strings.HasPrefix(key, prefix) })
}

func (w *world) names() []string {
	return slices.DeleteFunc(w.keys(""), func(key string) bool { return key[0] == '@' })
}

// observe returns the state that the store is in, having compared every byte with its original.
func (w *world) observe(step *step) histories {
	// Opening a store recovers it. Looking at a copy leaves that to the next command, which may be killed at it.
	dir := w.store.Dir
	if w.random.IntN(4) == 0 {
		dir = filepath.Join(w.scratch, "copy")
		must(w.t, os.CopyFS(dir, os.DirFS(w.store.Dir)))
	}
	s, err := store.Open(dir)
	must(w.t, err)
	defer s.Close()
	verify(w.t, s)
	state := w.readAll(s)

	backedUp := w.keys(backupPrefix)
	if step.writesBackup {
		backedUp = backupKeys(w.restore())
	}
	for _, key := range backedUp {
		state[key] = held
	}
	return state
}

// restore pulls the backup into a new store, and returns what that holds.
func (w *world) restore() histories {
	if _, err := os.Stat(filepath.Join(w.backup, "format")); errors.Is(err, fs.ErrNotExist) {
		return nil // killed before it made a remote
	}
	bucket, err := remote.Open(w.t.Context(), "file://"+w.backup)
	must(w.t, err)
	s, err := store.Open(filepath.Join(w.scratch, "restored"))
	must(w.t, err)
	defer s.Close()
	pulled, err := s.Pull(w.t.Context(), bucket, store.TransferOptions{})
	if err != nil || len(pulled.Problems) > 0 {
		w.t.Fatalf("the backup cannot be pulled: %v %q", err, pulled.Problems)
	}
	return w.readAll(s)
}

func (w *world) readAll(s *store.Store) histories {
	state, mount := readModels(w.t, s, w.originals), view.New(s)
	for _, item := range w.items {
		if w.shows(mount, item) {
			state[item.key] = held
		}
	}
	for i, original := range w.originals {
		weights := original.files[weightsFile]
		if s.WarmCopy(blake3.Sum256(weights), int64(len(weights))) != "" { // verify has checked its bytes
			state[warmKey(i)] = held
		}
	}
	return state
}

// shows reports whether an item is there. One that is there in part fails the test.
func (w *world) shows(mount fs.FS, item item) bool {
	found := 0
	for name, want := range item.files {
		paths, err := fs.Glob(mount, item.shownAt+"/"+name)
		must(w.t, err)
		for _, path := range paths {
			if got, err := fs.ReadFile(mount, path); err != nil || !bytes.Equal(got, want) {
				w.t.Fatalf("%s differs from its original (error: %v)", path, err)
			}
			found++
		}
	}
	if found != 0 && found != len(item.files) {
		w.t.Fatalf("%s has %d of its %d files", item.key, found, len(item.files))
	}
	return found > 0
}
