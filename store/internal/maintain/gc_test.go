package maintain_test

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/catalog"
	. "tensorfs/store/internal/faulttest"
	"tensorfs/store/internal/maintain"
	"tensorfs/store/internal/parity"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/tables"

	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/pack"
)

func TestGCGivesSpaceBack(t *testing.T) {
	w := NewWorld(t, "add base a", "add half b", "add other c", "rm a", "rm c")
	before, packs := w.PackBytes(), w.Packs()
	planned := w.GC(maintain.GCOptions{DryRun: true})
	if !maps.EqualFunc(packs, w.Packs(), func(a, b pack.Contents) bool { return a.Size == b.Size }) {
		t.Fatal("a dry run changed the packs")
	}
	done := w.GC(maintain.GCOptions{})
	if want := (maintain.Collected{before - w.PackBytes(), 1, 1}); done != want || planned != want {
		t.Errorf("gc planned %+v and reported %+v, want %+v", planned, done, want)
	}
	// What is left lies in two packs, each with a record of parity.
	if fresh := NewWorld(t, "add half b").PackBytes(); w.PackBytes() != fresh+parity.RecordSize {
		t.Errorf("%d bytes of packs remain, but a new store needs %d", w.PackBytes(), fresh)
	}
	w.Expect("after gc", "b=half")
	if again := w.GC(maintain.GCOptions{}); again != (maintain.Collected{}) {
		t.Errorf("a second gc reported %+v", again)
	}
	if w.Run("rm b", "gc"); w.PackBytes() != 0 {
		t.Errorf("an empty store has %d bytes of packs", w.PackBytes())
	}
}

func TestGCKeepsTheBaseOfALiveDelta(t *testing.T) {
	w := NewWorld(t, "add base a", "add tuned b", "rm a", "gc")
	if w.Find(ChunkOf("tuned")).Base != ChunkOf("base").ID {
		t.Fatal("the tuned tensor is not a delta")
	}
	w.Expect("after gc", "b=tuned")
	NoError(t, os.Remove(w.Path(tables.File)))
	w.Expect("with a new index", "b=tuned")
}

func TestGCSparesAnOpenFile(t *testing.T) {
	w := NewWorld(t, "add base a", "add tuned b")
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		tree, err := catalog.Local(r).ResolveTree("b")
		NoError(t, err)
		file, err := tree.Open("model.safetensors")
		NoError(t, err)
		if w.Run("rm a", "rm b"); w.GC(maintain.GCOptions{}).Rewritten == 0 {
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
		if _, err := tree.Open("model.safetensors"); !errors.Is(err, blobs.ErrNotFound) {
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
	room := 0
	if err := w.Try(func(op disk.Op) error {
		switch {
		case op.Verb == disk.Remove && strings.HasPrefix(op.Path, "tmp"), op.Verb == disk.Rename:
			room = 0
		case op.Verb == disk.Write && strings.HasPrefix(op.Path, "tmp") && !strings.HasSuffix(op.Path, "reserve"):
			// Each object takes two writes and the parity one, and the fuller pack has four live objects.
			if room++; room > 9 {
				return syscall.ENOSPC
			}
		}
		return nil
	}, "gc"); err != nil {
		t.Fatal(err)
	}
	if again := w.GC(maintain.GCOptions{}); again != (maintain.Collected{}) {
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
		if got, err := w.Contents(); recoveredName.ReplaceAllString(got, "recovered") != "b=other recovered=half" {
			t.Fatalf("stopped at %v, the store ends with %q (error: %v)", plan.First, got, err)
		}
	}
}
