package check_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	. "tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/storetest"
)

func TestReindexGivesAFolderBackItsVersions(t *testing.T) {
	w := NewWorld(t, "item half k")
	w.CommitText("log", "freed", false)
	want := []history.Version{w.CommitText("log", "first", true), w.CommitText("log", "second", false)}
	slices.Reverse(want)
	w.Remove(w.Find(object.KeyOf(object.KindChunk, []byte("freed"))).Pack.Path())
	var model object.ID
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		b := storetest.Must(batch.Begin(r))
		defer b.Close()
		public := storetest.Must(r.Latest.Item("test", "k")).Layouts[0]
		layout := storetest.Must(object.DecodeLayout(storetest.Must(r.Reader().Load(object.LayoutKey(public)))))
		layout.Private = true
		model = storetest.Must(b.PutObject(object.KindLayout, layout.Encode(), nil))
		return b.CommitPacks()
	}))
	w.Remove(journal.Dir, tables.File)
	w.Run("reindex")
	if got, err := w.Contents(); recoveredName.ReplaceAllString(got, "*") != "*=half /folder=log" {
		t.Errorf("the store has the names %q (error: %v)", got, err)
	}
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		if got := storetest.Must(history.Versions(r.Latest, FolderID)); !slices.Equal(got, want) {
			t.Errorf("the folder has the versions %v, want %v", got, want)
		}
		if root := storetest.Must(r.Latest.Item(stub.FolderKind, FolderID)); string(root.Value) != `{"exclude":[],"id":"f","path":"/folder"}` {
			t.Errorf("the folder's item is %q", root.Value)
		}
		if storetest.Must(r.Latest.IsHeld(model)) {
			t.Error("the private tree of a model is held")
		}
		return nil
	}))
	w.Run("gc")
	if problems := reindex(w); problems != "" {
		t.Errorf("a second reindex reports %q", problems)
	}
	NoError(t, w.With(nil, func(r *repo.Repo) error {
		text, err := TextIn(r, "log")
		if text != "second" {
			t.Errorf("after gc the folder has %q", text)
		}
		return err
	}))
}

func TestReindexReadsSharedPagesOnce(t *testing.T) {
	// readsPerVersion is for a folder of many pages, of which each version changes one.
	readsPerVersion := func(files int) int64 {
		w := NewWorld(t)
		NoError(t, w.With(nil, func(r *repo.Repo) error {
			b := storetest.Must(batch.Begin(r))
			defer b.Close()
			draft := storetest.Must(history.NewPages().Draft(b, history.Version{}))
			var changes []history.Change
			for i := range files {
				changes = append(changes, history.Change{After: &history.Entry{Path: fmt.Sprintf("%05d", i)}})
			}
			NoError(t, draft.Apply(changes))
			v := storetest.Must(draft.Finish(FolderID, "/folder"))
			return b.Commit(func(record *journal.Record) error {
				record.Items = append(record.Items, v.Item())
				return nil
			})
		}))
		reads := func(versions int) int64 {
			for i := range versions {
				w.CommitText("log", fmt.Sprint(versions, i), false)
			}
			var count atomic.Int64
			lost := w.Copy()
			lost.Remove(journal.Dir, tables.File)
			NoError(t, lost.Try(func(op disk.Op) error {
				if op.Verb == disk.Read {
					count.Add(1)
				}
				return nil
			}, "reindex"))
			return count.Load()
		}
		before := reads(1)
		return (reads(10) - before) / 10
	}
	if small, large := readsPerVersion(100), readsPerVersion(3000); large > 2*small {
		t.Errorf("a version costs %d reads among 100 files, and %d among 3,000", small, large)
	}
}
