package remote_test

import (
	"encoding/json"
	"fmt"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	. "tensorfs/store/internal/testutil/modeltest"
)

// holdModel gives the folder one revision of org/m, as its daemon would.
func (f *adopted) holdModel(revision uint64, files Files) {
	f.add("scratch", files)
	r := f.repo()
	b := must(batch.Begin(r))
	defer b.Close()
	listing := must(read.LoadListing(r.Reader().Load, must(f.Resolve("scratch")).Layout))
	layout, version := listing.Ordinary(), listing.Summary()
	layout.Private = true
	version.Layout, version.Counter = must(b.PutObject(object.KindLayout, layout.Encode(), nil)), revision
	item := journal.Item{Kind: stub.ModelKind, Key: fmt.Sprint(f.id, "/", revision), Layouts: []object.ID{version.Layout}}
	item.Value = must(json.Marshal(names.FolderModel{Name: "org/m", Version: version}))
	check(f.t, b.Commit(func(record *journal.Record) error { record.Items = []journal.Item{item}; return nil }))
	must(f.Remove("scratch", store.RemoveOptions{}))
}

func TestAModelInAFolderArrivesAsAnOrdinaryName(t *testing.T) {
	a, at := newMachine(t), newBucket(t)
	f := a.adopt("f", "/hf", Files{"other.npy": deadTensor.Data})
	first, second := model(sharedTensor), model(freshTensor)
	f.holdModel(1, first)
	must(a.GC(t.Context(), store.GCOptions{}))
	wantText(t, textOf(a.tryPush(at, "org/")), "such as org/m: push each by its name")
	a.add("org/added", note("text"))
	a.push(at, "org/")
	a.complete(a.Push(t.Context(), at, store.TransferOptions{NoFolders: true}))
	want(t, "names that nobody has spelled out", a.namesAt(at), "org/added")

	revision := must(a.Revision()).Number
	want(t, "versions", a.push(at, "org/m").Versions, 1)
	want(t, "the store's revision", must(a.Revision()).Number, revision)
	want(t, "names", a.namesAt(at), "org/added org/m")
	want(t, "copies of the folder's other file", at.copiesOf(deadTensor), 0)
	want(t, "bytes of another push", a.push(at, "org/m").Bytes, 0)
	at.wantSound()
	b := restored(t, at)
	b.wantFiles("org/m", first)
	want(t, "whether it is private", must(read.LoadListing(b.repo().Reader().Load, must(b.Resolve("org/m")).Layout)).Private, false)

	for i, files := range []Files{second, first} {
		f.holdModel(1, files)
		a.push(at, "org/m")
		b.pull(at)
		b.wantFiles("org/m", files)
		want(t, "versions", len(must(b.Model("org/m")).Versions), i+2)
	}
	f.holdModel(2, model(sharedTensor, freshTensor))
	want(t, "new versions with a second revision", a.push(at, "org/m").Versions, 1)
	a.removeAt(at, "org/m")
	want(t, "versions that come back", a.push(at, "org/m").Versions, 2)
	b.pull(at)
	b.wantFiles("org/m", model(sharedTensor, freshTensor))
}
