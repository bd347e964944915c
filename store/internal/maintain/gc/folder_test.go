package gc_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
	. "tensorfs/store/internal/testutil/storetest"
)

const roomy = 1 << 40

// folder is a World whose folder has any files.
type folder struct {
	World
	repo *repo.Repo
}

func newFolder(t *testing.T, script ...string) folder {
	w := NewWorld(t, script...)
	r := Must(repo.Open(w.Dir, nil))
	t.Cleanup(r.Close)
	return folder{w, r}
}

// commit makes a version in which each path has those bytes, or with none is gone. Only safetensors files are absorbed.
func (f folder) commit(files Files) map[string]history.Content {
	b := Must(batch.Begin(f.repo))
	defer b.Close()
	contents := map[string]history.Content{}
	for path, data := range files {
		switch {
		case data == nil:
			contents[path] = history.Content{}
		case strings.HasSuffix(path, ".safetensors"):
			contents[path] = f.PutFile(b, data)
		default:
			chunk := object.Piece{ID: Must(b.PutChunk(data)), Size: int64(len(data))}
			span := object.Piece{ID: Must(b.PutObject(object.KindSpan, object.Span{chunk}.Encode(), nil)), Size: chunk.Size}
			contents[path] = history.Content{ID: chunk.ID, Size: chunk.Size, Spans: []object.Piece{span}}
		}
	}
	NoError(f.T, CommitVersion(b, f.repo, contents))
	return contents
}

// edit makes versions that each change one small file.
func (f folder) edit(times int) {
	for i := range times {
		f.commit(Files{"log": fmt.Append(nil, i)})
	}
}

func (f folder) reclaim(room int64) gc.Collected {
	return Must(gc.Reclaim(f.T.Context(), f.repo, gc.ReclaimOptions{Room: room}))
}

func (f folder) oldVersions() int { return len(Must(history.OldVersions(f.repo.Latest))) }

// count runs a command, and counts its operations of one kind in a directory.
func (f folder) count(command string, verb disk.Verb, dir string) (int64, error) {
	var count atomic.Int64
	err := f.Try(func(op disk.Op) error {
		if op.Verb == verb && strings.HasPrefix(op.Path, dir) {
			count.Add(1)
		}
		return nil
	}, command)
	return count.Load(), err
}

func TestGCDropsOldVersions(t *testing.T) {
	f := newFolder(t, "folder wide", "folder base", "folder half")
	before, planned := f.PackBytes(), f.GC(gc.Options{DryRun: true})
	if f.oldVersions() != 2 {
		t.Fatal("a dry run has dropped a version")
	}
	done := f.GC(gc.Options{})
	if want := (gc.Collected{Freed: before - f.PackBytes(), Deleted: 1, Rewritten: 1, OldVersions: 2}); done != want || planned != want {
		t.Errorf("gc planned %+v and reported %+v, want %+v", planned, done, want)
	}
	if again := f.GC(gc.Options{}); again != (gc.Collected{}) || f.oldVersions() != 0 {
		t.Errorf("a second gc reported %+v", again)
	}
	f.Expect("after gc", "/folder=half")
}

func TestGCDropsOldVersionsOnAFullDisk(t *testing.T) {
	f := newFolder(t)
	f.edit(40)
	// There is room for a record at the second try, and then for another whenever packs have gone.
	var isFull atomic.Bool
	var refusals int
	NoError(t, f.Try(func(op disk.Op) error {
		switch {
		case op.Verb == disk.Rename && op.Path == "journal/next":
			isFull.Store(true)
		case op.Verb == disk.Remove && strings.HasPrefix(op.Path, "packs/"):
			isFull.Store(false)
		case op.Verb == disk.Shrink: // the reserve is used up
			return syscall.ENOSPC
		case op.Verb == disk.Write && op.Path == "journal/next" && (isFull.Load() || refusals == 0):
			refusals++
			return syscall.ENOSPC
		}
		return nil
	}, "gc"))
	if f.Expect("after gc", "/folder=log"); refusals < 2 || f.oldVersions() > 0 || len(f.Packs()) != 1 {
		t.Errorf("after %d refusals, %d old versions and %d packs are left", refusals, f.oldVersions(), len(f.Packs()))
	}
}

func TestSmallPacksAreMerged(t *testing.T) {
	f := newFolder(t)
	for i := range 130 {
		if f.commit(Files{fmt.Sprint(i): Weights(uint64(i))[:100]}); i == 20 {
			if done := f.reclaim(0); done != (gc.Collected{}) {
				t.Errorf("with few small packs, Reclaim reported %+v", done)
			}
			other := f.Copy()
			if other.Run("gc"); len(other.Packs()) != 1 {
				t.Errorf("gc has left %d packs", len(other.Packs()))
			}
		}
	}
	if f.reclaim(0); len(f.Packs()) != 1 || f.oldVersions() != 129 || len(Must(f.FolderFiles(f.repo))) != 130 {
		t.Errorf("Reclaim has left %d packs and %d old versions", len(f.Packs()), f.oldVersions())
	}
	if damage, err := f.Verify(); len(damage) > 0 || err != nil {
		t.Errorf("verify finds %v (error: %v)", damage, err)
	}
}

func TestADamagedPackDoesNotStopTheMergeOfOthers(t *testing.T) {
	f := newFolder(t)
	for i := range 20 {
		f.commit(Files{fmt.Sprint(i): Weights(uint64(i))})
	}
	f.DropParity().Scratch(object.KeyOf(object.KindChunk, Weights(7)), 30)
	if WantError(t, f.Try(nil, "gc"), "its pack was kept"); len(f.Packs()) != 2 {
		t.Errorf("%d packs are left", len(f.Packs()))
	}
}

func TestADamagedFileIsNamedOnce(t *testing.T) {
	for _, path := range []string{"model.safetensors", "config.json"} {
		f := newFolder(t)
		content := f.commit(Files{path: Trees["base"][path]})[path]
		part := object.LayoutKey(content.Tree)
		if content.Tree.IsZero() {
			part = object.SpanKey(content.Spans[0].ID)
		}
		f.DropParity().Scratch(part, int(f.Find(part).Length-1))
		wantNamed := func(holder, cure string) (reads int64) {
			t.Helper()
			reads, err := f.count("reclaim", disk.Read, "packs/")
			if text := fmt.Sprint(err); !strings.HasPrefix(text, holder+": ") || !strings.HasSuffix(text, cure) || strings.Contains(text, "\n") {
				t.Fatalf("Reclaim gives %v", err)
			}
			return reads
		}
		f.edit(5)
		few := wantNamed("/folder/"+path, "up, remove that file and run `tensorfs gc`")
		f.edit(20)
		if many := wantNamed("/folder/"+path, "`tensorfs gc`"); many > 5*few {
			t.Errorf("Reclaim reads %d times for 5 versions, and %d times for 25", few, many)
		}
		f.commit(Files{path: nil})
		wantNamed("an earlier state of /folder/"+path, "up, run `tensorfs gc`")
		f.Run("expire", "reclaim")
		if f.Expect("once the versions have expired", "/folder=log"); len(f.Packs()) > 2 {
			t.Errorf("%d packs are left", len(f.Packs()))
		}
	}
}

// The version that comes meanwhile has the damaged file too.
func TestDamageInAFolderDoesNotStopAllFreeing(t *testing.T) {
	f := newFolder(t)
	tree := object.LayoutKey(f.commit(Files{"a.safetensors": Trees["base"]["model.safetensors"]})["a.safetensors"].Tree)
	f.DropParity().Scratch(tree, int(f.Find(tree).Length-1))
	b := Must(batch.Begin(f.repo))
	f.PutFile(b, Trees["other"]["model.safetensors"])
	NoError(t, b.CommitPacks())
	b.Close()
	unheld, edited := f.Find(ChunkOf("other")).Pack, false
	f.edit(1)
	err := f.With(func(op disk.Op) error {
		if op == (disk.Op{Verb: disk.List, Path: "packs"}) && !edited {
			f.commit(Files{"more": []byte("text")})
			edited = true
		}
		return nil
	}, func(r *repo.Repo) error {
		_, err := gc.Reclaim(t.Context(), r, gc.ReclaimOptions{})
		return err
	})
	if WantError(t, err, "/folder/a.safetensors: "); f.Packs()[unheld].Size > 0 {
		t.Error("a pack that came after the damaged file has stayed")
	}
}

// Otherwise what is under the unread layout would look dead, and no broken hold would protect it.
func TestAReadThatFailsOnceBesideDamageFreesNothing(t *testing.T) {
	w := NewWorld(t, "add base a", "add other gone")
	Files{"model.safetensors": Trees["other"]["model.safetensors"]}.Write(t, w.Sources+"/weights")
	w.Run("add weights b", "rm gone")
	damaged := object.LayoutKey(w.History("a").Current().Layout)
	w.DropParity().Scratch(damaged, int(w.Find(damaged).Length-1))
	flaky, packs := w.Find(object.LayoutKey(w.History("b").Current().Layout)), len(w.Packs())
	failures := 0
	err := w.Try(func(op disk.Op) error {
		isFlaky := op.Verb == disk.Read && op.Path == flaky.Pack.Path()
		if op == (disk.Op{Verb: disk.Read, Path: flaky.Pack.Path(), Start: flaky.Offset, End: flaky.Offset + flaky.Length}) {
			failures++
		}
		if isFlaky && failures == 1 {
			return syscall.EIO
		}
		return nil
	}, "gc")
	if WantError(t, err, "second try"); len(w.Packs()) != packs {
		t.Error("gc has deleted a pack")
	}
}
