package view_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"
	"testing/fstest"

	"tensorfs/store"
	"tensorfs/store/internal/format/formattest"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestIsAnFS(t *testing.T) {
	tree := NewFS(t)
	if err := fstest.TestFS(tree, "models"); err != nil {
		t.Fatal("before the store exists:", err)
	}
	w := Weights("w", 1, 20)
	dir := Files{"model.safetensors": Safetensors(w), "sub/config.json": []byte("{}"), "empty": nil}.Write(t)
	if err := os.Mkdir(dir+"/hollow", 0o755); err != nil {
		t.Fatal(err)
	}
	version := Add(t, tree, "org/m", dir)
	Add(t, tree, "org-2", TVM(w).Write(t))
	if err := fstest.TestFS(tree,
		"models/org/m/sub/config.json", "models/org/m/hollow", "tvm/org/m/tensor-cache.json", "tvm/org/m/params_shard_0.bin",
		"safetensors/org-2/model.safetensors", "snapshots/"+version.Snapshot.String()+"/empty", "hf/models--org--m/refs/main",
	); err != nil {
		t.Fatal(err)
	}
}

func TestLinksAreFollowed(t *testing.T) {
	tree, dir := NewFS(t), Files{"steps/9/f": []byte("x"), "a/keep": nil}.Write(t)
	if err := os.Symlink("../steps/9", dir+"/a/latest"); err != nil {
		t.Fatal(err)
	}
	version := Add(t, tree, "m", dir)
	if string(must(fs.ReadFile(tree, "models/m/a/latest/f"))) != "x" || must(fs.ReadLink(tree, "models/m/a/latest")) != "../steps/9" {
		t.Error("the link is wrong")
	}
	out := t.TempDir()
	must(tree.Export(t.Context(), version, out, view.ExportOptions{}))
	if string(must(os.ReadFile(out+"/a/latest/f"))) != "x" {
		t.Error("the exported link is wrong")
	}
}

func TestChangesShowAtOnceButNotInOpenFiles(t *testing.T) {
	tree := NewFS(t)
	other := view.New(must(store.Open(tree.Store().Dir())))
	first := Add(t, other, "m", Files{"f": []byte("one")}.Write(t))
	file := must(tree.Open("models/m/f"))
	defer file.Close()
	Add(t, other, "m", Files{"f": []byte("two")}.Write(t))
	WantFiles(t, FilesUnder(t, tree, "models/m"), Files{"f": []byte("two")})
	WantFiles(t, FilesUnder(t, tree, "snapshots/"+first.Snapshot.Short()), Files{"f": []byte("one")})
	id, _ := must(tree.Stat("models/m/f")).(*view.Node).ID()
	if string(must(fs.ReadFile(tree, "objects/"+id.String()))) != "two" {
		t.Error("objects/ has other bytes")
	}
	must(other.Store().Remove("m", store.RemoveOptions{}))
	must(other.Store().GC(t.Context(), store.GCOptions{}))
	for _, gone := range []string{"models/m", "objects/" + id.String(), "snapshots/" + first.Snapshot.String()} {
		if _, err := tree.Stat(gone); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: %v", gone, err)
		}
	}
	if string(must(io.ReadAll(file))) != "one" {
		t.Error("the open file changed")
	}
}

func TestHubLayout(t *testing.T) {
	tree, main, old := NewFS(t), strings.Repeat("a", 40), strings.Repeat("b", 40)
	cache := Files{}
	for name, content := range map[string]string{"refs/main": main, "refs/refs/pr/1": old, "snapshots/" + main + "/f": "new", "snapshots/" + old + "/f": "old"} {
		cache[path.Join("models--org--name", name)] = []byte(content)
	}
	must(tree.Store().AddHubCache(t.Context(), cache.Write(t), store.AddOptions{}))
	commit := Add(t, tree, "own", Files{"f": nil}.Write(t)).Snapshot.String()[:40]
	cache["models--own/refs/main"], cache["models--own/snapshots/"+commit+"/f"] = []byte(commit), nil
	WantFiles(t, FilesUnder(t, tree, "hf"), cache)
}

func TestExportIsWholeOrNothing(t *testing.T) {
	tree, files := NewFS(t), Files{"a": []byte("a"), "sub/model.safetensors": Safetensors(Weights("w", 1, 50_000))}
	version, parent := Add(t, tree, "m", files.Write(t)), t.TempDir()
	must(tree.Export(t.Context(), version, parent+"/new/out", view.ExportOptions{}))
	WantFiles(t, Files(formattest.Load(t, parent+"/new/out")), files)
	if _, err := tree.Export(t.Context(), version, parent+"/new/out", view.ExportOptions{}); err == nil {
		t.Error("a directory that is not empty was accepted")
	}
	pack := tree.Store().Dir() + "/packs/" + must(os.ReadDir(tree.Store().Dir() + "/packs"))[0].Name()
	data := must(os.ReadFile(pack))
	data[len(data)/2]++
	must(0, os.RemoveAll(tree.Store().Dir()+"/parity"))
	Files{path.Base(pack): data}.WriteTo(t, path.Dir(pack))
	_, err := tree.Export(t.Context(), version, parent+"/damaged", view.ExportOptions{})
	if !errors.Is(err, store.ErrDamaged) || len(must(os.ReadDir(parent))) != 1 {
		t.Error(err, must(os.ReadDir(parent)))
	}
}
