package models_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/models"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
)

func must[T any](value T, err error) T { return storetest.Must(value, err) }

// folder makes the versions of an adopted folder as its daemon would.
type folder struct {
	t        *testing.T
	store    *store.Store
	repo     *repo.Repo
	id, path string
	entries  map[string]*history.Entry
	// contents spares a test with many equal files from cutting each.
	contents map[string]history.Content
	// loads and items count the objects that the last Update has read, and the items that it has changed.
	loads, items int
	// fail, if set, stands in for damage to the objects that Update reads.
	fail func(object.Key) error
}

// tree maps paths to what they become: bytes, a string for text, a link, lacking, or nil for nothing.
type tree map[string]any

type (
	link    string
	lacking struct{}
)

func weights(seed uint64) []byte { return modeltest.Safetensors(modeltest.Weights("w", seed, 64)) }

func newFolder(t *testing.T, path string) *folder { return adopt(t, storetest.OpenStore(t), path) }

func adopt(t *testing.T, s *store.Store, path string) *folder {
	r := must(repo.Open(s.Dir(), nil))
	t.Cleanup(r.Close)
	b := must(batch.Begin(r))
	defer b.Close()
	f := &folder{t: t, store: s, repo: r, path: path, entries: map[string]*history.Entry{}, contents: map[string]history.Content{}}
	must(0, b.Commit(func(record *journal.Record) error {
		f.id = fmt.Sprint(1000 - record.Number) // so that the order of IDs is not that of adoption
		record.Items = []journal.Item{{Kind: stub.FolderKind, Key: f.id, Value: must(json.Marshal(map[string]string{"path": path}))}}
		return nil
	}))
	return f
}

type oneFile struct{ *bytes.Reader }

func (oneFile) Close() error                       { return nil }
func (oneFile) Paths() []string                    { return []string{stub.Content} }
func (o oneFile) Open(string) (format.File, error) { return o, nil }

func (f *folder) content(b *batch.Batch, data []byte) history.Content {
	if c, known := f.contents[string(data)]; known {
		return c
	}
	file := oneFile{bytes.NewReader(data)}
	input := add.Input{Entries: object.Snapshot{{Path: stub.Content, Size: file.Size()}}, Files: file}
	input.Parts = must(format.Examine(file, tensor.Formats)).Parts
	snapshot, cuts, err := add.Cut(f.t.Context(), b, input)
	must(0, err)
	c := history.Content{ID: snapshot[0].ID, Size: file.Size(), Spans: cuts[0].Spans}
	if len(cuts[0].Tensors) > 0 {
		c.Spans, c.Tree = nil, must(add.PutListing(b, snapshot, object.Layout{Files: cuts, Private: true})).Layout
	}
	f.contents[string(data)] = c
	return c
}

func (f *folder) put(b *batch.Batch, name string, what any) {
	if was := f.entries[name]; was != nil && was.IsDir() {
		maps.DeleteFunc(f.entries, func(other string, _ *history.Entry) bool { return history.Within(name, other) })
	}
	e := &history.Entry{Path: name, Mode: syscall.S_IFREG | 0o644, Mtime: stub.Time{Sec: int64(len(f.contents))}}
	switch what := what.(type) {
	case nil:
		delete(f.entries, name)
		return
	case []byte:
		e.Content = f.content(b, what)
	case string:
		e.Content = f.content(b, []byte(what))
	case link:
		e.Mode, e.Target = syscall.S_IFLNK|0o777, string(what)
	case lacking:
		e.Lacks = "it had not settled"
	}
	f.entries[name] = e
	for name != history.Top {
		if name = path.Dir(name); f.entries[name] == nil || !f.entries[name].IsDir() {
			f.entries[name] = &history.Entry{Path: name, Mode: syscall.S_IFDIR | 0o755}
		}
	}
}

func (f *folder) chmod(name string, mode uint32) {
	f.commitAfter(false, func(*batch.Batch) {
		e := *f.entries[name]
		e.Mode = e.Mode&syscall.S_IFMT | mode
		f.entries[name] = &e
	})
}

func (f *folder) commit(edits tree) *folder {
	f.commitAfter(false, func(b *batch.Batch) {
		for _, name := range slices.Sorted(maps.Keys(edits)) {
			f.put(b, name, edits[name])
		}
	})
	return f
}

// commitAfter makes a version of what edit leaves. With afresh, Update is not told of the version before.
func (f *folder) commitAfter(afresh bool, edit func(*batch.Batch)) {
	b := must(batch.Begin(f.repo))
	defer b.Close()
	was := maps.Clone(f.entries)
	edit(b)
	var changes []history.Change
	for name, e := range f.entries {
		if was[name] != e {
			changes = append(changes, history.Change{After: e})
		}
	}
	for name, e := range was {
		if f.entries[name] == nil {
			changes = append(changes, history.Change{Before: e})
		}
	}
	slices.SortFunc(changes, func(a, b history.Change) int { return history.ComparePaths(a.Path(), b.Path()) })
	current := must(history.Current(f.repo.Latest, f.id))
	draft := must(history.NewPages().Draft(b, current))
	must(0, draft.Apply(changes))
	version := must(draft.Finish(f.id, f.path))
	if afresh {
		current = history.Version{}
	}
	pages := history.NewPages()
	before, after := must(pages.Open(b.Reader().Load, current)), must(pages.Open(b.Reader().Load, version))
	f.loads = 0
	after.Load = func(key object.Key) ([]byte, error) {
		if f.loads++; f.fail != nil && f.fail(key) != nil {
			return nil, f.fail(key)
		}
		return b.Reader().Load(key)
	}
	before.Load = after.Load
	set, remove, err := models.Update(b, f.repo.Latest, before, after)
	must(0, err)
	f.items = len(set) + len(remove)
	must(0, b.Commit(func(record *journal.Record) error {
		record.Removed, record.Items = remove, append(set, version.Item())
		return nil
	}))
}

// listed has each model's name, and its files and links.
func listed(s *store.Store) map[string]string {
	all := map[string]string{}
	for model, err := range s.Models("") {
		var paths []string
		for _, e := range must(s.Tree(must(model, err).Current().Layout)).Entries() {
			if !e.Mode.IsDir() {
				paths = append(paths, e.Path)
			}
		}
		all[model.Name] = strings.Join(paths, " ")
	}
	return all
}

func (f *folder) want(models map[string]string) {
	f.t.Helper()
	if got := listed(f.store); !maps.Equal(got, models) {
		f.t.Fatalf("the models are\n%q, want\n%q", got, models)
	}
}

func (f *folder) wantNames(names ...string) {
	f.t.Helper()
	if got := slices.Sorted(maps.Keys(listed(f.store))); !slices.Equal(got, names) {
		f.t.Fatalf("the names are %q, want %q", got, names)
	}
}

func (f *folder) read(ref, name string) []byte {
	return must(storetest.ReadAll(must(storetest.TreeOf(f.store, ref).Open(name))))
}

func commitOf(digit string) string { return strings.Repeat(digit, 40) }

// cached returns a revision of org/name in the Hugging Face cache hub/, which main leads to.
func cached(name, commit string, files modeltest.Files) tree {
	dir := "hub/models--" + strings.ReplaceAll(name, "/", "--")
	edits := tree{dir + "/refs/main": commit + "\n"}
	for file, data := range files {
		blob := "blobs/" + object.KeyOf(object.KindChunk, data).ID.String()
		edits[dir+"/"+blob] = data
		edits[dir+"/snapshots/"+commit+"/"+file] = link(strings.Repeat("../", 2+strings.Count(file, "/")) + blob)
	}
	return edits
}
