package faulttest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// expectRebuilt reads the folder's file and the item k without the index, and fails on any write.
func (w World) expectRebuilt(when, text, label string) {
	w.T.Helper()
	NoError(w.T, w.With(stopping(func(op disk.Op) { w.T.Errorf("%s: a reader does %v", when, op) }), func(r *repo.Repo) error {
		view, err := r.Rebuilt()
		NoError(w.T, err)
		defer view.Close()
		if got, err := TextIn(view, "log"); got != text || err != nil {
			w.T.Errorf("%s: the folder has %q, want %q (error: %v)", when, got, text, err)
		}
		item, err := view.Latest.Item("test", "k")
		if err != nil || len(item.Layouts) != 1 {
			w.T.Fatalf("%s: the item is %v (error: %v)", when, item, err)
		}
		if got, err := LabelOf(w.T, view, item.Layouts[0]); got != label {
			w.T.Errorf("%s: the item holds %q, want %q (error: %v)", when, got, label, err)
		}
		if view.Commit(func(*journal.Record) error { return nil }) == nil {
			w.T.Errorf("%s: the view takes a commit", when)
		}
		return nil
	}))
}

// Each part of the copy is from another moment. Between two, a version expires, an item changes and a rollup comes.
func TestCopyOfABusyStoreIsWhole(t *testing.T) {
	t.Parallel()
	w, labels := NewWorld(t), []string{"half", "other", "cache"}
	var moments []World
	for i, label := range labels {
		w.CommitText("log", fmt.Sprint("step ", i), true)
		w.Run("item "+label+" k", fmt.Sprint("churn ", min(i, 1)*260))
		moments = append(moments, w.Copy())
	}
	for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		packsAt, journalAt, indexAt := order[0], order[1], order[2]
		copied := moments[packsAt].Copy()
		copied.Remove(journal.Dir, tables.File)
		NoError(t, os.CopyFS(copied.Path(journal.Dir), os.DirFS(moments[journalAt].Path(journal.Dir))))
		at := min(packsAt, journalAt)
		when, text := fmt.Sprint("packs, journal and index of the moments ", order), fmt.Sprint("step ", at)
		copied.expectRebuilt(when+", without the index", text, labels[at])

		index, err := os.ReadFile(moments[indexAt].Path(tables.File))
		NoError(t, err, os.WriteFile(copied.Path(tables.File), index[:len(index)/2], 0o600))
		copied.expectRebuilt(when+", with half the index", text, labels[at])

		NoError(t, os.WriteFile(copied.Path(tables.File), index, 0o600))
		if indexAt < packsAt {
			at = max(at, indexAt) // reindex takes records from the index too
		}
		for _, script := range [][]string{{"reindex"}, {"churn 25", "compact", "reindex"}, {"drop"}, {"reindex"}} {
			if script[0] == "drop" {
				copied.GC(gc.Options{DropSkipped: true})
			} else {
				copied.Run(script...)
			}
			copied.expectRebuilt(fmt.Sprint(when, ", after ", script), fmt.Sprint("step ", at), labels[at])
			copied.ExpectContents(fmt.Sprint(when, ", after ", script), "@k="+labels[at]+" /folder=log")
		}
		copied.Expect(when, "@k="+labels[at]+" /folder=log")
	}
}

// A listing of packs/ that runs beside a commit can have a later pack without an earlier one.
func TestCopyThatLacksPartOfTheNewestVersions(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, "item half k")
	w.CommitText("log", "whole", true)
	w.CommitText("log", "partial", true)
	w.CommitText("other", "it shares the missing file", true)
	missing := w.Find(object.KeyOf(object.KindChunk, []byte("partial"))).Pack.Path()
	NoError(t, os.Rename(w.Path(missing), w.Path("aside")))
	w.expectRebuilt("in the copy", "whole", "half")
	w.Run("reindex")
	_ = w.Try(nil, "gc") // it may refuse
	w.Run("churn 25", "compact")
	w.expectRebuilt("after reindex and gc", "whole", "half")
	NoError(t, os.Rename(w.Path("aside"), w.Path(missing)))
	w.expectRebuilt("with the pack back", "partial", "half")
}

func TestCopyThatLacksThePacksOfARewrite(t *testing.T) {
	t.Parallel()
	w := NewWorld(t, "item cache k")
	w.CommitText("log", "whole", true)
	copied := w.Copy()
	w.Run("item half k")
	w.CommitText("log", "absent", true)
	replaced := w.Packs()
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		return r.Commit(func(record *journal.Record) error {
			record.Packs = []pack.Name{{1}}
			for name := range replaced {
				record.Replaced = append(record.Replaced, name)
			}
			return nil
		})
	}))
	copied.Remove(journal.Dir)
	NoError(t, os.CopyFS(copied.Path(journal.Dir), os.DirFS(w.Path(journal.Dir))))
	copied.expectRebuilt("in the copy", "whole", "cache")
}

func TestRebuiltViewStaysAsItWas(t *testing.T) {
	t.Parallel()
	w := NewWorld(t)
	w.CommitText("log", "first", false)
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		view, err := r.Rebuilt()
		NoError(t, err)
		defer view.Close()
		w.CommitText("log", "second", false)
		w.Remove(tables.File, "lock")
		if got, err := TextIn(view, "log"); got != "first" {
			t.Errorf("the view has %q (error: %v)", got, err)
		}
		files, err := filepath.Glob(w.Path("*"))
		if slices.Contains(files, w.Path(tables.File)) || slices.Contains(files, w.Path("lock")) {
			t.Errorf("the view has left %q", files)
		}
		return err
	}))
}
