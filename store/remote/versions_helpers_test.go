package remote_test

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	. "tensorfs/store/internal/testutil/modeltest"
)

// adopted is a folder of a machine, whose versions a test commits in place of a daemon. Its .npy files are absorbed.
type adopted struct {
	machine
	id, path string
	files    Files
	// absorbed has the item of each such file.
	absorbed map[string]journal.Item
}

func (m machine) adopt(id, path string, files Files) *adopted {
	f := &adopted{m, id, path, Files{}, map[string]journal.Item{}}
	m.record(journal.Item{Kind: stub.FolderKind, Key: id, Value: fmt.Appendf(nil, `{"path":%q}`, path)})
	f.commit(files)
	return f
}

func (m machine) repo() *repo.Repo {
	r := must(repo.Open(m.Dir(), nil))
	m.t.Cleanup(r.Close)
	must(r.Refresh())
	return r
}

func (m machine) record(items ...journal.Item) {
	b := must(batch.Begin(m.repo()))
	defer b.Close()
	check(m.t, b.Commit(func(record *journal.Record) error { record.Items = items; return nil }))
}

// commit makes a version in which files have new contents. nil removes one, and "unreadable" is one that it lacks.
func (f *adopted) commit(files Files) history.Version {
	time.Sleep(time.Millisecond)
	r := f.repo()
	b := must(batch.Begin(r))
	defer b.Close()
	var changes []history.Change
	var items []journal.Item
	for _, path := range slices.SortedFunc(maps.Keys(files), history.ComparePaths) {
		data, e := files[path], &history.Entry{Path: path, Mode: syscall.S_IFREG | 0o600}
		if old, found := f.absorbed[path]; found {
			spare := stub.Metadata{Folder: f.path, FolderID: f.id, Path: []byte(path), Spare: true}
			items = append(items, journal.Item{Kind: old.Kind, Key: old.Key, Value: spare.Encode()})
			delete(f.absorbed, path)
		}
		delete(f.files, path)
		switch {
		case data == nil:
			changes = append(changes, history.Change{Before: e})
			continue
		case string(data) == "unreadable":
			e.Lacks = "it cannot be read"
		default:
			f.files[path], e.Content = data, putContent(b, data, strings.HasSuffix(path, ".npy"))
		}
		if !e.Tree.IsZero() {
			meta := stub.Metadata{Folder: f.path, FolderID: f.id, Path: []byte(path)}
			key := stub.Rekey(stub.New(e.Tree).String()+"/1", f.id)
			f.absorbed[path] = journal.Item{Kind: stub.FileKind, Key: key, Value: meta.Encode(), Layouts: []object.ID{e.Tree}}
			items = append(items, f.absorbed[path])
		}
		changes = append(changes, history.Change{After: e})
	}
	draft := must(history.NewPages().Draft(b, must(history.Current(r.Latest, f.id))))
	check(f.t, draft.Apply(changes))
	v := must(draft.Finish(f.id, f.path))
	check(f.t, b.Commit(func(record *journal.Record) error { record.Items = append(items, v.Item()); return nil }))
	return v
}

// putContent stores data as one chunk.
func putContent(b *batch.Batch, data []byte, isTree bool) history.Content {
	id, size := must(b.PutChunk(data)), int64(len(data))
	spans := []object.Piece{{ID: must(b.PutObject(object.KindSpan, object.Span{{ID: id, Size: size}}.Encode(), nil)), Size: size}}
	if !isTree {
		return history.Content{ID: id, Size: size, Spans: spans}
	}
	snapshot := must(b.PutObject(object.KindSnapshot, object.Snapshot{{Path: stub.Content, ID: id, Size: size}}.Encode(), nil))
	layout := object.Layout{Snapshot: snapshot, Files: []object.FileLayout{{Spans: spans}}}
	return history.Content{ID: id, Size: size, Tree: must(b.PutObject(object.KindLayout, layout.Encode(), nil))}
}

func (f *adopted) ref() string { return holdings.RefOf(f.id) }

// dropOldVersions does what expiry does.
func (f *adopted) dropOldVersions() {
	r := f.repo()
	check(f.t, r.Commit(func(record *journal.Record) error {
		for _, old := range must(history.OldVersions(r.Indexed)) {
			record.Removed = append(record.Removed, old.Removal())
		}
		return nil
	}))
}

// folder returns what a store has of one, or nil.
func (m machine) folder(id string) *holdings.Folder {
	return holdings.WithID(must(holdings.List(m.repo().Latest)), id)
}

// filesOf reads a folder's newest version.
func (m machine) filesOf(id string) Files {
	r, files := m.repo(), Files{}
	tree := must(history.NewPages().Open(r.Reader().Load, must(history.Current(r.Latest, id))))
	for e, err := range tree.Entries(history.Top) {
		if must(e, err).HasContent() {
			files[e.Path] = must(history.Bytes(tree.Load, must(e.Cut(tree.Load)).Spans))
		}
	}
	return files
}

func sameFiles(a, b Files) bool { return maps.EqualFunc(a, b, bytes.Equal) }

// wantRestored fails unless an empty machine gets the folder as it is now.
func (f *adopted) wantRestored(from store.Remote) machine {
	f.t.Helper()
	m := newMachine(f.t)
	m.pull(from, f.ref())
	m.wantSound()
	want(f.t, "whether the folder is whole", sameFiles(m.filesOf(f.id), f.files), true)
	return m
}

// smallFiles returns so many, each with a text of its own.
func smallFiles(count int) Files {
	files := Files{}
	for i := range count {
		files[fmt.Sprintf("logs/%05d", i)] = fmt.Append(nil, "line ", i)
	}
	return files
}

// runFiles has several pages, and two absorbed files that are sharedTensor and deadTensor.
func runFiles() Files {
	files := smallFiles(300)
	files["kept.npy"], files["old.npy"] = sharedTensor.Data, deadTensor.Data
	return files
}

// damageIn lists what verify has named, without the packs.
func damageIn(result store.Verified) string {
	var names []string
	for _, damage := range result.Damage {
		if damage.Model != "" {
			names = append(names, strings.TrimSpace(damage.Model+" "+damage.File))
		}
	}
	return strings.Join(names, ", ")
}
