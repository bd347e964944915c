package warm_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

const (
	roomy = 1 << 40
	// forOne is a disk with room for one copy of 4.25 MiB, and not for two.
	forOne = 60 << 20
)

// mount has a source and its quantized copy under each of some names, and reads as a mount does.
type mount struct {
	*testing.T
	store     *store.Store
	repo      *repo.Repo
	files     map[string][]byte
	diskSize  int64
	packBytes atomic.Int64
	// failWrites is the error of each write.
	failWrites error
}

func newMount(t *testing.T, names ...string) *mount {
	t.Parallel()
	m := &mount{T: t, store: OpenStore(t), files: map[string][]byte{}, diskSize: roomy}
	for i, name := range names {
		w := modeltest.Matrix("w", uint64(i), 4096, 1024)
		m.add(name+"-source", modeltest.GGUF(w.Cast(codec.RoundToBF16)))
		m.add(name, modeltest.GGUF(w.Quantized("Q8_0", 32)))
	}
	m.repo = Must(repo.Open(m.store.Dir(), func(op disk.Op) error {
		if strings.HasPrefix(op.Path, "packs/") {
			m.packBytes.Add(op.End - op.Start)
		} else if op.Verb == disk.Write && strings.HasPrefix(op.Path, "tmp/") {
			return m.failWrites
		}
		return nil
	}))
	t.Cleanup(m.repo.Close)
	return m
}

func (m *mount) add(name string, content []byte) {
	m.files[name] = content
	Add(m.T, m.store, name, modeltest.Files{"model.gguf": content})
}

// load returns how many bytes it has read from packs.
func (m *mount) load(name string) (packBytes int64) {
	reader, want := read.Local(m.repo), m.files[name]
	file := Must(Must(reader.Tree(Must(m.store.Resolve(name)).Layout)).Open("model.gguf"))
	defer file.Close()
	m.packBytes.Store(0)
	for offset := 0; offset < len(want); offset += 300_000 {
		part := want[offset:min(offset+300_000, len(want))]
		parts, done, err := file.LendAt(make([]byte, len(part)), int64(offset))
		if Check(m.T, err); !bytes.Equal(slices.Concat(parts...), part) {
			m.Fatalf("%s has other bytes at %d", name, offset)
		}
		done()
	}
	packBytes = m.packBytes.Load()
	if err := warm.Hear(m.Context(), m.repo, <-reader.Loads(), m.diskSize); (err != nil) != (m.failWrites != nil) {
		m.Fatal(err)
	}
	return packBytes
}

func (m *mount) copyOf(name string) string {
	return filepath.Join(m.store.Dir(), "warm/auto", store.ID(blake3.Sum256(m.files[name])).String())
}

func (m *mount) wantCopies(want ...string) {
	m.Helper()
	for name, content := range m.files {
		got, err := os.ReadFile(m.copyOf(name))
		if has := err == nil; has != slices.Contains(want, name) || has && !bytes.Equal(got, content) {
			m.Fatalf("the copy of %s has %d bytes (%v), and those of %q are expected", name, len(got), err, want)
		}
	}
}

func (m *mount) age(name string, by time.Duration) {
	Check(m.T, os.Chtimes(m.copyOf(name)+".loaded", time.Time{}, time.Now().Add(-by)))
}

func TestASecondLoadMakesACopyThatTheThirdReads(t *testing.T) {
	m := newMount(t, "a")
	for _, name := range []string{"a-source", "a-source", "a"} {
		m.load(name)
	}
	m.wantCopies()
	cold := m.load("a")
	m.wantCopies("a")
	if warmed := m.load("a"); warmed > cold/5 { // the first read is not known to start a load
		t.Errorf("%d bytes were read from packs, and %d without the copy", warmed, cold)
	}
	if used := Must(m.store.Usage(t.Context())).Warm; used != int64(len(m.files["a"])) {
		t.Errorf("du counts %d bytes", used)
	}
	if dropped := Must(m.store.DropWarm("a")); dropped.Files != 1 {
		t.Errorf("dropped %+v", dropped)
	}
	m.wantCopies()
}

func TestALoadCountsForAWeek(t *testing.T) {
	m := newMount(t, "a")
	m.load("a")
	m.age("a", history.Keep+time.Hour)
	m.load("a")
	m.wantCopies()
	m.age("a", history.Keep-time.Hour)
	m.load("a")
	Must(m.store.GC(t.Context(), store.GCOptions{}))
	m.wantCopies("a")
	m.age("a", history.Keep+time.Hour)
	for _, dryRun := range []bool{true, false} {
		if freed := Must(m.store.GC(t.Context(), store.GCOptions{DryRun: dryRun})).Freed; freed != int64(len(m.files["a"])) {
			t.Errorf("gc frees %d bytes", freed)
		}
	}
	m.wantCopies()
}

func TestGCLeavesNoTraceOfARemovedFile(t *testing.T) {
	m := newMount(t, "a")
	m.load("a")
	m.load("a")
	Must(m.store.Remove("a", store.RemoveOptions{}))
	Must(m.store.GC(t.Context(), store.GCOptions{}))
	if left := Must(os.ReadDir(filepath.Dir(m.copyOf("a")))); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestFilesThatTakeTurnsDoNotPushEachOtherOut(t *testing.T) {
	m := newMount(t, "a", "b")
	m.diskSize = forOne
	for i, name := range []string{"a", "b", "a", "b", "a", "b"} {
		m.load(name)
		m.age(name, time.Duration(10-i)*time.Hour)
	}
	m.wantCopies("a")
	m.load("b")
	m.wantCopies("b")
}

func TestCopiesGiveWayToOtherFilesAndToOldVersions(t *testing.T) {
	m := newMount(t, "a", "b")
	for _, name := range []string{"a", "a", "b", "b"} {
		m.load(name)
	}
	m.age("a", time.Hour)
	m.wantCopies("a", "b")
	Check(t, warm.Trim(m.repo, forOne, 0))
	m.wantCopies("b")
	Check(t, warm.Trim(m.repo, forOne, 2<<20))
	m.wantCopies()
}

func TestADamagedCopyIsNotServedAndIsMadeAnew(t *testing.T) {
	m := newMount(t, "a")
	m.load("a")
	m.load("a")
	flipped := bytes.Clone(m.files["a"])
	flipped[len(flipped)/2] ^= 1
	for _, damaged := range [][]byte{flipped, m.files["a"][:3<<20], nil} {
		Check(t, os.WriteFile(m.copyOf("a"), damaged, 0o600))
		WantSound(t, m.store)
		m.load("a")
		m.wantCopies("a")
	}
}

func TestAFailedCopyLeavesNothing(t *testing.T) {
	m := newMount(t, "a")
	m.load("a")
	m.failWrites = syscall.ENOSPC
	m.load("a")
	m.wantCopies()
	if left := Must(os.ReadDir(m.store.Dir() + "/tmp")); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestACopyThatIsAskedForTakesThePlaceOfTheAutomaticOne(t *testing.T) {
	m := newMount(t, "a")
	m.load("a")
	cold := m.load("a")
	Must(m.store.Warm(t.Context(), "a", nil))
	if warmed := m.load("a"); warmed > cold/5 {
		t.Errorf("%d bytes were read from packs, and %d without the copy", warmed, cold)
	}
	m.wantCopies()
}

func TestNotingALoadFollowsNoLink(t *testing.T) {
	m, outside := newMount(t, "a"), filepath.Join(t.TempDir(), "outside")
	Check(t, os.WriteFile(outside, []byte("text"), 0o600))
	Check(t, os.Chtimes(outside, time.Time{}, time.Unix(1e9, 0)))
	Check(t, os.MkdirAll(filepath.Dir(m.copyOf("a")), 0o700))
	Check(t, os.Symlink(outside, m.copyOf("a")+".loaded"))
	m.load("a")
	if info := Must(os.Stat(outside)); info.Size() != 4 || info.ModTime().Unix() != 1e9 {
		t.Errorf("its target has %d bytes, from %v", info.Size(), info.ModTime())
	}
}
