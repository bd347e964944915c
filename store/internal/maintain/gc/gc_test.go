package gc_test

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
)

func TestGCGivesSpaceBack(t *testing.T) {
	w := NewWorld(t, "add base a", "add half b", "add other c", "rm a", "rm c")
	before, packs := w.PackBytes(), w.Packs()
	planned := w.GC(gc.Options{DryRun: true})
	if !maps.EqualFunc(packs, w.Packs(), func(a, b pack.Contents) bool { return a.Size == b.Size }) {
		t.Fatal("a dry run changed the packs")
	}
	done := w.GC(gc.Options{})
	if want := (gc.Collected{Freed: before - w.PackBytes(), Deleted: 1, Rewritten: 1}); done != want || planned != want {
		t.Errorf("gc planned %+v and reported %+v, want %+v", planned, done, want)
	}
	// What is left lies in two packs, each with a record of parity.
	if fresh := NewWorld(t, "add half b").PackBytes(); w.PackBytes() != fresh+parity.BlockSize {
		t.Errorf("%d bytes of packs remain, but a new store needs %d", w.PackBytes(), fresh)
	}
	w.Expect("after gc", "b=half")
	if again := w.GC(gc.Options{}); again != (gc.Collected{}) {
		t.Errorf("a second gc reported %+v", again)
	}
	if w.Run("rm b", "gc"); w.PackBytes() != 0 {
		t.Errorf("an empty store has %d bytes of packs", w.PackBytes())
	}
}

func TestGCShortensAChain(t *testing.T) {
	w := NewWorld(t, "add other a", "add next b", "add last b", "add wide b")
	depths := func() [3]uint8 {
		return [3]uint8{w.Find(ChunkOf("next")).Depth, w.Find(ChunkOf("last")).Depth, w.Find(ChunkOf("wide")).Depth}
	}
	if got := depths(); got != [3]uint8{1, 2, 3} {
		t.Fatalf("the depths are %v", got)
	}
	w.Run("rm a", "gc")
	if got := depths(); got != [3]uint8{0, 1, 2} {
		t.Errorf("after gc the depths are %v", got)
	}
	w.Expect("after gc", "b=next,last,wide")
	w.Remove(tables.File)
	w.Expect("with a new index", "b=next,last,wide")
}

func TestGCWithoutRoomToEncodeStillFreesDeadPacks(t *testing.T) {
	w := NewWorld(t, "add other a", "add next b", "add half c", "rm a", "rm c")
	packs := len(w.Packs())
	err := w.Try(func(op disk.Op) error {
		if op.Verb == disk.Write && strings.HasPrefix(op.Path, "tmp") && !strings.HasSuffix(op.Path, "reserve") {
			return syscall.ENOSPC
		}
		return nil
	}, "gc")
	if !disk.IsFull(err) || len(w.Packs()) != packs-1 {
		t.Errorf("%d of %d packs are left (error: %v)", len(w.Packs()), packs, err)
	}
	w.Expect("on the full disk", "b=next")
	if done := w.GC(gc.Options{}); done.Reencoded != 1 {
		t.Errorf("with room, gc reported %+v", done)
	}
}

func TestGCSparesAnOpenFile(t *testing.T) {
	w := NewWorld(t, "add base a", "add tuned b")
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		tree, err := names.Local(r).ResolveTree("b")
		NoError(t, err)
		file, err := tree.Open("model.safetensors")
		NoError(t, err)
		if w.Run("rm a", "rm b"); w.GC(gc.Options{}).Rewritten == 0 {
			t.Error("gc did not move the base")
		}
		got, err := io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
		if !bytes.Equal(got, Trees["tuned"]["model.safetensors"]) {
			t.Errorf("the open file has changed (error: %v)", err)
		}
		NoError(t, file.Close())
		if w.Run("gc"); w.PackBytes() != 0 {
			t.Errorf("%d bytes outlast the open file", w.PackBytes())
		}
		if _, err := tree.Open("model.safetensors"); !errors.Is(err, chunks.ErrNotFound) {
			t.Errorf("opening a collected file gives %v", err)
		}
		return nil
	}))
}

func TestGCRewritesOnePackAtATimeWhenRoomIsShort(t *testing.T) {
	w := NewWorld(t, "add base a", "add half b", "rm a", "add other c", "add tuned d", "rm d")
	// Hold the config of "other" alone, so that its pack is rewritten too.
	Files{"config.json": Trees["other"]["config.json"]}.Write(t, w.Sources+"/config")
	w.Run("add config e", "rm c")
	// There is room for the live objects of one pack, and not of two.
	copied, refusals := map[string]bool{}, 0
	var mu sync.Mutex
	if err := w.Try(func(op disk.Op) error {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case op.Verb == disk.Mkdir && strings.HasPrefix(op.Path, "tmp"):
			clear(copied)
		case op.Verb == disk.Read && strings.HasPrefix(op.Path, pack.Dir):
			copied[op.Path] = true
		case op.Verb == disk.Write && strings.HasPrefix(op.Path, "tmp") && !strings.HasSuffix(op.Path, "reserve") && len(copied) > 1:
			refusals++
			return syscall.ENOSPC
		}
		return nil
	}, "gc"); err != nil || refusals == 0 {
		t.Fatalf("after %d refusals: %v", refusals, err)
	}
	if again := w.GC(gc.Options{}); again != (gc.Collected{}) {
		t.Errorf("a second gc reported %+v", again)
	}
	w.Run("rm e")
	w.Expect("after gc", "b=half")
}

// A reindex that is stopped halfway leaves an index that knows nothing of a lost record.
func TestGCAfterAnInterruptedRecovery(t *testing.T) {
	start := NewWorld(t, "add half a", "add other b")
	Injury{File: journal.Path(1), Offset: 20, Mask: 1}.Inflict(start)
	NoError(t, os.Remove(start.Path(tables.File)))
	w, checked := start.Copy(), map[string]bool{}
	for n, struck := 1, true; struck; n++ {
		plan := &Plan{N: n, Cause: syscall.ENOSPC, Lasting: true}
		_ = start.CopyTo(w.Dir).Try(plan.Hook(func(disk.Op) error { return nil }), "reindex")
		if struck = plan.Struck(); checked[plan.Changes()] {
			continue
		}
		checked[plan.Changes()] = true
		_ = w.Try(nil, "gc")
		w.Run("reindex")
		if got, err := w.Contents(); regexp.MustCompile(`recovered_*/[0-9a-f]{12}`).ReplaceAllString(got, "recovered") != "b=other recovered=half" {
			t.Fatalf("stopped at %v, the store ends with %q (error: %v)", plan.First, got, err)
		}
	}
}
