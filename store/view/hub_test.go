package view_test

import (
	"io/fs"
	"strings"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/remote"
	"tensorfs/store/view"
)

// The client raises IncompleteSnapshotError only where it finds trees/COMMIT.json.
func TestAPartialRevisionKeepsItsListOfFiles(t *testing.T) {
	const list = `{"format_version":1,"files":{"a":{"size":1,"blob_id":"1"},"b":{"size":1,"blob_id":"2"},"sub/c":{"size":1,"blob_id":"3"}}}`
	commit := strings.Repeat("a", 40)
	cache := func(list string, paths ...string) string {
		files := Files{"models--m/trees/" + commit + ".json": []byte(strings.ReplaceAll(list, ",", ",\n "))}
		for _, path := range paths {
			files["models--m/snapshots/"+commit+"/"+path] = []byte("x")
		}
		return files.Write(t)
	}
	add := func(tree *view.FS, cache string, exclude ...string) store.Added {
		return must(tree.Store().AddHubCache(t.Context(), cache, store.AddOptions{Exclude: exclude})).Added[0]
	}
	want := func(tree *view.FS, name, list string) {
		t.Helper()
		must(fs.Stat(tree, "hf/models--"+name))
		if got, _ := fs.ReadFile(tree, "hf/models--"+name+"/trees/"+commit+".json"); string(got) != list {
			t.Fatalf("got %.200q, want %.200q", got, list)
		}
	}
	here, there, bucket := NewFS(t), NewFS(t), must(remote.Open(t.Context(), "file://"+t.TempDir()))
	for _, list := range []string{"", list} {
		add(here, cache(list, "a"))
		must(here.Store().Push(t.Context(), bucket, store.TransferOptions{}))
		must(there.Store().Pull(t.Context(), bucket, store.TransferOptions{}))
		want(here, "m", list)
		want(there, "m", list)
	}
	must(here.Store().Tag("m", "tagged"))
	must(here.Store().Reindex())
	want(here, "tagged", list)
	Add(t, here, "direct", cache(list, "a")+"/models--m/snapshots/"+commit)
	want(here, "direct", list)
	add(here, cache("", "b"))
	want(here, "m", list)
	add(here, cache(list, "sub/c"))
	want(here, "m", "")

	other := NewFS(t)
	add(other, cache(list, "a", "b", "sub/c"), "b")
	want(other, "m", "")
	long := strings.Replace(list, "sub/c", strings.Repeat("c", 256<<10), 1)
	if added := add(other, cache(long, "a")); !strings.Contains(strings.Join(added.Notices, ""), "too long to keep") {
		t.Error(added.Notices)
	}
	want(other, "m", "")
	long = strings.Replace(list, "sub/c", strings.Repeat("c", 255<<10), 1)
	add(other, cache(long, "a"))
	want(other, "m", long)
}
