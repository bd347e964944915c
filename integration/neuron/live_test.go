//go:build linux

package neuron

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/neuron"
)

func TestPOSIX(t *testing.T) {
	asOrdinaryUser(t, func(t *testing.T) {
		s := harness.NewStore(t)
		m := s.Mount()
		for _, name := range []string{
			"AppendWrite", "DirSeek", "FdLeak", "FileBasic", "FileLarge", "FstatDeleted", "MkdirRmdir", "NlinkZero", "OpenAt",
			"ParallelFileOpen", "ReadDirBasic", "ReadDirConsistency", "RenameOverwriteDestExist", "RenameOverwriteDestNoExist",
			"SymlinkReadlink", "TruncateFile", "TruncateNoFile",
		} {
			t.Run(name, func(t *testing.T) {
				dir := m.Path("neuron/cache", versionDir, "MODULE_"+name)
				must(t, os.MkdirAll(dir, 0o777))
				posixtest.All[name](t, dir)
			})
		}
		equal(t, "the mount's log", m.Log(), "")
	})
}

func TestLookingCreatesNothing(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	harness.Files{"registry.json": []byte("{}")}.Check(t, m.Path("neuron"))
	equal(t, "ls", s.Run("neuron", "ls", "--json"), "[]\n")
	equal(t, "ls --cache", s.Run("neuron", "ls", "--cache", "--json"), "[]\n")
	equal(t, "status", status(s), neuron.Status{Stray: []string{}, Scratch: []neuron.Verdict{}})
	refused(t, s.Try("neuron", "rm", "-m", "bert"), "nothing matches")
	equal(t, "writing beside the cache", errors.Is(os.Mkdir(m.Path("neuron/other"), 0o777), syscall.EROFS), true)
	must(t, m.Stop())
	equal(t, "the store exists", exists(s.Dir), false)
}

func TestReadOnlyStoreServesHits(t *testing.T) {
	asOrdinaryUser(t, func(t *testing.T) {
		s := harness.NewStore(t)
		importPath(s, finished(module(1), "neff").Write(t, t.TempDir()))
		must(t, exec.Command("chmod", "-R", "a-w", s.Dir).Run())
		t.Cleanup(func() { must(t, exec.Command("chmod", "-R", "u+w", s.Dir).Run()) })
		m := s.Mount()
		equal(t, "outcome", startWorker(t, m, never, module(1)).finish()[0].how, "hit")
		equal(t, "a miss gets EROFS", errors.Is(os.Mkdir(m.Path("neuron/cache", module(2)), 0o777), syscall.EROFS), true)
		equal(t, "the mount's log", m.Log(), "")
	})
}

func TestRootDoesNotLockTheOwnerOut(t *testing.T) {
	harness.NeedRoot(t)
	s := harness.NewStore(t)
	must(t, os.Mkdir(s.Dir, 0o700))
	must(t, os.Chown(s.Dir, 65534, 65534))
	m := s.Mount()
	startWorker(t, m, inNEFF, module(1))
	must(t, filepath.Walk(s.Dir, func(path string, info os.FileInfo, err error) error {
		if err == nil {
			equal(t, "the owner of "+path, info.Sys().(*syscall.Stat_t).Uid, 65534)
			equal(t, "the mode of "+path, info.Mode()&0o677, 0o600)
		}
		return err
	}))
}

type facts struct {
	inode    uint64
	size     int64
	mode     os.FileMode
	modified int64
}

func factsOf(t *testing.T, path string) facts {
	info, err := os.Stat(path)
	if err != nil {
		t.Error(err)
		return facts{}
	}
	return facts{info.Sys().(*syscall.Stat_t).Ino, info.Size(), info.Mode(), info.ModTime().UnixNano()}
}

func TestReadersDoNotNoticeTheMove(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	dir, neff := m.Path("neuron/cache", module(1)), harness.Weights(1, 1<<20)
	files := finished(".", string(neff))
	must(t, os.MkdirAll(dir, 0o777))
	must(t, lock(dir))
	files.Write(t, dir)
	before := factsOf(t, dir+"/model.neff")
	held, err := os.Open(dir + "/model.neff")
	must(t, err)
	defer held.Close()

	var readers sync.WaitGroup
	stop := make(chan struct{})
	for range 3 {
		readers.Go(func() {
			for {
				data, err := os.ReadFile(dir + "/model.neff")
				if now := factsOf(t, dir+"/model.neff"); err != nil || !bytes.Equal(data, neff) || now != before || !exists(dir+"/model.done") {
					t.Errorf("a reader noticed: %v, %+v was %+v", err, now, before)
					return
				}
				select {
				case <-stop:
					return
				default:
				}
			}
		})
	}
	defer readers.Wait()
	defer close(stop)
	must(t, os.Remove(dir+"/"+lockName))
	waitUntilStored(s, 1)
	// A late file makes the entry move again.
	files["wrapped_neff.hlo"] = []byte("late")
	must(t, os.WriteFile(dir+"/wrapped_neff.hlo", []byte("late"), 0o666))
	waitUntilStored(s, 1)
	s.Run("gc")

	data, err := io.ReadAll(held)
	must(t, err)
	equal(t, "an open file keeps its content", bytes.Equal(data, neff), true)
	must(t, os.RemoveAll(s.Dir+"/neuron"))
	other := s.Mount().Path("neuron/cache", module(1))
	files.Check(t, other)
	equal(t, "facts in another mount", factsOf(t, other+"/model.neff"), before)
}

func TestOpenFileKeepsItsEntryInTheScratchLayer(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	dir := m.Path("neuron/cache", module(1))
	must(t, os.MkdirAll(dir, 0o777))
	slow, err := os.Create(dir + "/wrapped_neff.hlo")
	must(t, err)
	files := finished(".", "one")
	files.Write(t, dir)
	finished(module(2), "two").Write(t, m.Path("neuron/cache"))
	eventually(t, "the other entry is stored", func() bool { return status(s).Entries > 0 })
	_, err = slow.WriteString("at last")
	must(t, errors.Join(err, slow.Close()))
	waitUntilStored(s, 2)
	files["wrapped_neff.hlo"] = []byte("at last")
	files.Check(t, remountEmpty(s, m).Path("neuron/cache", module(1)))
}

func TestStoredEntryChangesLikeADirectory(t *testing.T) {
	s := harness.NewStore(t)
	files := finished(".", "neff")
	maps.Copy(files, harness.Files{"tmp1": []byte("new graph"), "extra/a": []byte("a"), "notes": []byte("1")})
	plain := files.Write(t, filepath.Join(t.TempDir(), module(1)))
	importPath(s, plain)
	m := s.Mount()
	dir := m.Path("neuron/cache", module(1))
	old, err := os.Open(dir + "/compile_flags.json")
	must(t, err)
	defer old.Close()
	for _, script := range []string{
		"chmod 666 tmp1 && mv tmp1 model.hlo_module.pb", "echo '[1]' > compile_flags.json", "echo 2 >> notes",
		"rm -r extra && mkdir extra && echo b > extra/b", "mv extra moved", "truncate -s 1 notes", "rm notes",
	} {
		for _, where := range []string{plain, dir} {
			if output, err := exec.Command("sh", "-c", `cd "$0" && `+script, where).CombinedOutput(); err != nil {
				t.Fatalf("%s: %s", script, output)
			}
		}
		readFiles(t, plain).Check(t, dir)
		waitUntilStored(s, 1)
		readFiles(t, plain).Check(t, dir)
	}
	text, err := io.ReadAll(old)
	must(t, errors.Join(err, old.Close()))
	equal(t, "a file that was open", string(text), "[]")
	m = remountEmpty(s, m)
	readFiles(t, plain).Check(t, dir)
	must(t, os.RemoveAll(m.Path("neuron/cache", versionDir)))
	harness.Files{}.Check(t, m.Path("neuron/cache"))
	equal(t, "status", status(s), neuron.Status{Stray: []string{}, Scratch: []neuron.Verdict{}})
}

func TestFailuresStayOnThisHost(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	cache := m.Path("neuron/cache")
	failures := harness.Files{
		module(1) + "/compile_flags.json": []byte("[]"), module(1) + "/model.log": []byte("out of memory"),
		module(2) + "/compile_flags.txt": []byte("-O1"), module(2) + "/model.neff": []byte("ERROR"), "lock": {},
	}
	failures.Write(t, cache)
	must(t, m.Stop())
	m = s.MountOn(m.Dir)
	failures.Check(t, cache)
	equal(t, "status", status(s), neuron.Status{Stray: []string{}, Scratch: []neuron.Verdict{
		{Path: module(1), State: neuron.Failed, Cause: "out of memory"}, {Path: module(2), State: neuron.Failed, Cause: "model.neff reads ERROR"},
	}})
	exported := filepath.Join(t.TempDir(), "out")
	s.Run("neuron", "export", exported)
	harness.Files{"registry.json": []byte("{}")}.Check(t, exported)

	// A good entry from elsewhere takes a failure's place at once.
	good := harness.Files{"compile_flags.txt": []byte("-O1"), "model.neff": []byte("good")}
	importPath(s, good.Write(t, filepath.Join(t.TempDir(), module(2))))
	good.Check(t, filepath.Join(cache, module(2)))

	s.Run("neuron", "rm", "--failed")
	equal(t, "outcome", startWorker(t, m, never, module(1)).finish()[0].how, "compiled")
	waitUntilStored(s, 2)
}

func TestOldEntriesExportsAndRecordsAreStoredToo(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	cache, records := m.Path("neuron/cache"), versionDir+"/0_REGISTRY/0.4.5/"
	export := versionDir + "/MODULE_0123456789abcdef0123/"
	files := harness.Files{
		module(1) + "/compile_flags.txt": []byte("-O1"), module(1) + "/model.neff": []byte("neff"),
		export + "model.pt": []byte("traced"), export + "encoder/graph.neff": []byte("neff"),
		records + "digest/0a.json": []byte(`{"_model_id": "org/llama"}`),
	}
	files.Write(t, cache)
	alias, target := filepath.Join(cache, records, "llama/org/llama/0a.json"), filepath.Join(cache, records, "digest/0a.json")
	must(t, os.MkdirAll(filepath.Dir(alias), 0o777))
	must(t, os.Symlink(target, alias))
	waitUntilStored(s, 2)
	remountEmpty(s, m)
	files.Check(t, cache)
	text, err := os.Readlink(alias)
	must(t, err)
	equal(t, "the link", text, target)
	equal(t, "records listed", strings.Count(s.Run("neuron", "ls", "-m", "org/"), "0a.json"), 2)
}

func TestLinkInAnEntryIsNeverFollowed(t *testing.T) {
	s := harness.NewStore(t)
	m := s.Mount()
	dir := m.Path("neuron/cache", module(1))
	private := harness.Files{"private": []byte("mine")}.Write(t, t.TempDir())
	must(t, os.MkdirAll(dir, 0o777))
	must(t, os.Symlink(private+"/private", dir+"/wrapped_neff.hlo"))
	finished(".", "neff").Write(t, dir)
	must(t, m.Stop())
	now := status(s)
	equal(t, "stored entries", now.Entries, 0)
	equal(t, "scratch", states(now.Scratch), map[neuron.State]int{neuron.Incomplete: 1})
}
