//go:build linux

package mount

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/integration/internal/harness"
)

// killWorker kills several in a row, as a worker must also hand on what it has only inherited.
func killWorker(t *testing.T, mount string) {
	t.Helper()
	for range 2 {
		must(t, replaceWorker(mount, killProcess))
	}
}

func openUntilTheEnd(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// openedBy gives the test's own process a way into a user's mount.
func openedBy(t *testing.T, a *account) (mount string) {
	systemMount(t, harness.Files{"conf": []byte("user_allow_other\n")}.Write(t, t.TempDir())+"/conf", "/etc/fuse.conf", "", syscall.MS_BIND)
	mount, _ = a.mount("--allow-other")
	return mount
}

func TestAStoresOpenFilesOutliveTheWorkerAndTheirModels(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		names := []string{"plain", "converted", "warm", "object"}
		for i, name := range names {
			a.add(name, model(uint64(i)))
		}
		a.run("warm", "warm")
		mount := openedBy(t, a)
		var holders []*holder
		for _, path := range []string{
			"models/plain/" + weightsFile, "tvm/converted/params_shard_0.bin", "models/warm/" + weightsFile,
			"objects/" + hash(model(3)[weightsFile]), "hf/models--plain/refs/main",
		} {
			for _, how := range holds {
				holders = append(holders, a.hold(how, mount+"/"+path, read(t, mount+"/"+path)))
			}
		}
		check := func() {
			t.Helper()
			for _, h := range holders {
				h.check()
			}
		}
		killWorker(t, mount)
		check()
		a.reads(mount+"/models/warm/"+weightsFile, model(2)[weightsFile])

		for _, name := range names {
			a.run("rm", name)
		}
		a.run("gc")
		killWorker(t, mount)
		a.run("gc")
		check()
		equal(t, "the models", listing(t, mount+"/models"), "")

		for _, h := range holders {
			h.release()
		}
		eventually(t, "gc takes what is closed", func() bool {
			a.run("gc")
			return a.storedBytes() < 1<<20
		})
	})
}

func TestGCTakesNoOpenFileBetweenTwoWorkers(t *testing.T) {
	a := newAccount(t, root)
	a.add("m", model(1))
	mount, worker := a.mount()
	h := a.hold(mapped, mount+"/models/m/"+weightsFile, model(1)[weightsFile])
	a.run("rm", "m")
	keeper := harness.DaemonOf(t, worker).Keeper
	for range 2 {
		must(t, replaceWorker(mount, func(worker int) error {
			must(t, syscall.Kill(keeper, syscall.SIGSTOP))
			must(t, killProcess(worker))
			eventually(t, "the worker has ended", func() bool { return harness.HasEnded(worker) })
			a.run("gc")
			return syscall.Kill(keeper, syscall.SIGCONT)
		}))
		h.check()
	}
}

func TestAFoldersModelStaysOpenInTheStoresMount(t *testing.T) {
	d := rootsAdoption(t)
	model(1).Write(t, d.path("run"))
	d.adopt()
	mount, _ := d.mount()
	h := d.hold(mapped, mount+"/models/models/run/"+weightsFile, model(1)[weightsFile])
	killWorker(t, mount)
	h.check()

	must(t, os.RemoveAll(d.path("run")))
	eventually(t, "the model is gone", func() bool { return d.modelNames() == "" })
	d.run("gc")
	killWorker(t, mount)
	h.check()
}

func TestAStoresDirectoriesOutliveTheWorker(t *testing.T) {
	a, files := newAccount(t, root), harness.Files{"sub/dir/version": []byte("first")}
	for i := range 1000 {
		files[fmt.Sprint("many/", i)] = nil
	}
	a.add("team/m", files)
	mount, _ := a.mount()
	inModel := mount + "/models/team/m"
	before := survey(t, inModel, func(_ string, info *syscall.Stat_t) uint64 { return info.Ino })
	here := fmt.Sprint("/proc/self/fd/", openUntilTheEnd(t, inModel+"/sub/dir", unix.O_PATH).Fd()) // as a working directory is held
	many := openUntilTheEnd(t, inModel+"/many", os.O_RDONLY)
	names, err := many.Readdirnames(10)
	must(t, err)

	killWorker(t, mount)
	sameSurvey(t, survey(t, inModel, func(_ string, info *syscall.Stat_t) uint64 { return info.Ino }), before)
	equal(t, "a relative path", string(read(t, here+"/../dir/version")), "first")

	a.add("team/m", harness.Files{"sub/dir/version": []byte("second"), "many/other": nil})
	killWorker(t, mount)
	equal(t, "the next version", string(read(t, here+"/version")), "second")
	rest, err := many.Readdirnames(0)
	must(t, err)
	names = append(names, rest...)
	equal(t, "names in the listing that was begun", len(names), 1000)
	equal(t, "different names", len(slices.Compact(slices.Sorted(slices.Values(names)))), 1000)
}

const (
	cacheEntry = "neuronxcc-2.0.0.0+0/MODULE_1+1"
	cacheLock  = "model.hlo_module.pb.lock"
)

// compiled is a finished entry of Neuron's cache.
func compiled() harness.Files {
	return harness.Files{
		"model.neff": harness.Weights(1, 300<<10), "model.done": nil, "model.hlo_module.pb": []byte("graph"), "compile_flags.json": []byte("[]"),
		"d0/f0": []byte("stored"), "d0/f1": harness.Weights(2, 5000), "d1/f0": harness.Weights(3, 200_000), "d1/f2": nil,
	}
}

func isInStore(path string) bool {
	_, err := unix.Getxattr(path, idAttribute, nil)
	return err == nil
}

// storeEntry returns the directory of an entry that has left the scratch layer.
func storeEntry(t *testing.T, mount string) string {
	entry := mount + "/neuron/cache/" + cacheEntry
	must(t, os.MkdirAll(entry, 0o755))
	must(t, os.WriteFile(entry+"/"+cacheLock, nil, 0o644))
	compiled().Write(t, entry)
	must(t, os.Remove(entry+"/"+cacheLock))
	eventually(t, "the entry is stored", func() bool { return isInStore(entry + "/model.neff") })
	return entry
}

func TestNeuronsCacheKeepsOpenFilesAndLocks(t *testing.T) {
	asRootAndUser(t, func(t *testing.T, a *account) {
		mount := openedBy(t, a)
		cache, entry := mount+"/neuron/cache", storeEntry(t, mount)
		neff := a.hold(mapped, entry+"/model.neff", compiled()["model.neff"])
		must(t, os.RemoveAll(entry))
		a.run("gc")

		must(t, os.MkdirAll(cache+"/old/sub", 0o755))
		moved, nameless := openUntilTheEnd(t, cache+"/old/sub/file", os.O_RDWR|os.O_CREATE), openUntilTheEnd(t, cache+"/gone", os.O_RDWR|os.O_CREATE)
		write := func(text string) {
			t.Helper()
			must(t, errors.Join(second(moved.WriteString(text)), second(nameless.WriteString(text))))
		}
		write("before")
		must(t, errors.Join(flock(moved), lockRecords(moved), os.Remove(cache+"/gone"), os.Rename(cache+"/old", cache+"/new")))
		ino := stat(t, cache+"/new/sub/file").Ino
		must(t, os.MkdirAll(entry, 0o755))
		takeLock := func() error {
			return withOpen(entry+"/"+cacheLock, os.O_WRONLY|os.O_CREATE|os.O_EXCL, func(*os.File) error { return nil })
		}
		must(t, takeLock())

		killWorker(t, mount)
		a.run("gc")
		neff.check()
		write(" and after")
		must(t, readUncached(nameless, []byte("before and after")))
		var status unix.Stat_t
		must(t, unix.Fstat(int(nameless.Fd()), &status))
		equal(t, "links of the removed file", status.Nlink, 0)
		equal(t, "the moved file", string(read(t, cache+"/new/sub/file")), "before and after")
		equal(t, "its inode", stat(t, cache+"/new/sub/file").Ino, ino)
		failsWith(t, "a second flock", withOpen(cache+"/new/sub/file", os.O_RDWR, flock), unix.EAGAIN)
		failsWith(t, "taking the runtime's lock again", takeLock(), fs.ErrExist)

		harness.Files{"old/sub/file": nil}.Write(t, cache)
		equal(t, "a new file at the old path has the same inode", stat(t, cache+"/old/sub/file").Ino == ino, false)
		must(t, moved.Close())
		must(t, withOpen(cache+"/new/sub/file", os.O_RDWR, flock))
	})
}

func TestAnEntryIsStoredOnceItsInheritedWriterHasClosed(t *testing.T) {
	mount, _ := newAccount(t, root).mount()
	entry := mount + "/neuron/cache/" + cacheEntry
	must(t, os.MkdirAll(entry, 0o755))
	late := openUntilTheEnd(t, entry+"/wrapped_neff.hlo", os.O_WRONLY|os.O_CREATE)
	compiled().Write(t, entry)
	killWorker(t, mount)
	time.Sleep(500 * time.Millisecond) // or a wrong move into the store could go unseen
	must(t, errors.Join(second(late.WriteString("late")), late.Close()))
	eventually(t, "the entry is stored", func() bool { return isInStore(entry + "/wrapped_neff.hlo") })
	equal(t, "the late file", string(read(t, entry+"/wrapped_neff.hlo")), "late")
}

func TestAMountWithARemoteReadsAndPushesAfterAKill(t *testing.T) {
	origin, remote, a := harness.NewStore(t), "file://"+t.TempDir(), newAccount(t, root)
	add(origin, "m", model(1))
	origin.Run("push", remote)
	mount, _ := a.mount("--remote", remote, "--push")
	h := a.hold(mapped, mount+"/models/m/"+weightsFile, model(1)[weightsFile])
	killWorker(t, mount)
	h.check()

	storeEntry(t, mount)
	killWorker(t, mount)
	other := origin.Mount("--remote", remote)
	eventually(t, "the entry is at the remote", func() bool { return isInStore(other.Path("neuron/cache", cacheEntry, "model.neff")) })
	add(origin, "later", model(2))
	origin.Run("push", remote)
	eventually(t, "a later model is shown", func() bool { return listing(t, mount+"/models") == "later m" })
	model(2).Check(t, mount+"/models/later")
}

// cacheSide is Neuron's cache or its plain twin.
type cacheSide struct {
	dir  string
	open [4]*os.File
}

// step does what seed says, and returns all that it has seen. Directories called d have stored content, and cannot be moved.
func (s *cacheSide) step(seed uint64) (what string, seen any, err error) {
	random := rand.New(rand.NewPCG(seed, 0))
	dirs := []string{"d0", "d1", "e0", "e1", "e0/e2", "e1/e2"}
	drawFile := func() string { return fmt.Sprint(s.dir, "/", pick(random, dirs), "/f", random.IntN(3)) }
	dir, name, other, slot := s.dir+"/"+pick(random, dirs), drawFile(), drawFile(), &s.open[random.IntN(len(s.open))]
	data, offset := harness.Weights(seed, 2*random.IntN(5000)), random.Int64N(10_000)
	write := func(file *os.File) error { return second(file.Write(data)) }
	switch choice := random.IntN(16); {
	case choice < 2:
		return "mkdir", nil, os.Mkdir(dir, 0o755)
	case choice == 2:
		return "rmdir", nil, syscall.Rmdir(dir)
	case choice == 3:
		return "create", nil, withOpen(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, write)
	case choice == 4:
		return "replace", nil, withOpen(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, write)
	case choice == 5:
		return "append", nil, withOpen(name, os.O_WRONLY|os.O_APPEND, write)
	case choice < 8:
		return "unlink", nil, syscall.Unlink(name)
	case choice < 10:
		return "rename", nil, syscall.Rename(name, other)
	case choice == 10:
		return "move a directory", nil, syscall.Rename(s.dir+"/"+pick(random, dirs[2:]), s.dir+"/"+pick(random, dirs[2:]))
	case choice == 11:
		text, err := os.ReadFile(name)
		return "read", hash(text), err
	case choice == 12:
		entries, err := os.ReadDir(dir)
		return "list", fmt.Sprint(entries), err
	case choice == 13 || *slot == nil:
		_ = (*slot).Close()
		*slot, err = os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o644)
		return "open", nil, err
	case choice == 14:
		return "write to an open file", nil, second((*slot).WriteAt(data, offset))
	default:
		err := uncache(*slot)
		text, readErr := io.ReadAll(io.NewSectionReader(*slot, 0, 1<<30))
		return "read an open file", hash(text), errors.Join(err, readErr)
	}
}

func (s *cacheSide) outcome(seed uint64) string {
	what, seen, err := s.step(seed)
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno // without the path
	}
	return fmt.Sprint(what, ": ", seen, " ", err)
}

func TestNeuronsCacheActsLikeAPlainDirectoryThroughKills(t *testing.T) {
	a := newAccount(t, root)
	mount, _ := a.mount()
	cache, twin := &cacheSide{dir: storeEntry(t, mount)}, &cacheSide{dir: compiled().Write(t, t.TempDir())}
	for _, side := range []*cacheSide{cache, twin} {
		must(t, os.WriteFile(side.dir+"/"+cacheLock, nil, 0o644)) // so that the entry stays as it is
		defer func() {
			for _, file := range side.open {
				_ = file.Close()
			}
		}()
	}
	var steps atomic.Uint64
	var isOver atomic.Bool
	var killing sync.WaitGroup
	defer killing.Wait()
	defer isOver.Store(true)
	killing.Go(func() {
		defer isOver.Store(true)
		for range harness.Rounds(40) {
			// A request that sees worker after worker die would be given up.
			for next := steps.Load() + 2 + rand.Uint64N(30); steps.Load() < next; time.Sleep(100 * time.Microsecond) {
				if isOver.Load() {
					return
				}
			}
			if err := replaceWorker(mount, killProcess); err != nil {
				t.Error(err)
				return
			}
		}
	})
	var history []string
	for first := rand.Uint64(); !isOver.Load(); {
		seed := first + steps.Add(1)
		got, want := cache.outcome(seed), twin.outcome(seed)
		if history = append(history[max(0, len(history)-20):], want); got != want {
			t.Fatalf("step %d after seed %d gives %q; the twin's last steps:\n%s", steps.Load(), first, got, strings.Join(history, "\n"))
		}
	}
	sameTree(t, cache.dir, twin.dir)
}
