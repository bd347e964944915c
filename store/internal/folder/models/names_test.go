package models_test

import (
	"bytes"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"tensorfs/store"
	"tensorfs/store/hub"
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/viewtest"
	"tensorfs/store/view"
)

func TestEveryModelKeepsANameInAClash(t *testing.T) {
	first := newFolder(t, "/a/runs").commit(tree{"e/" + st: weights(1)}).commit(cached("org/m", commitOf("a"), modeltest.Files{st: weights(2)}))
	s := first.store
	adopt(t, s, "/b/runs").commit(tree{"f/" + st: weights(3)}).commit(cached("org/m", commitOf("a"), modeltest.Files{st: weights(4)}))
	first.wantNames("b/runs/f", "hub/org/m", "org/m", "runs/e")
	if !bytes.Equal(first.read("org/m", st), weights(2)) || !bytes.Equal(first.read("hub/org/m", st), weights(4)) {
		t.Error("the folder that came first does not have the name")
	}
	storetest.Add(t, s, "runs", modeltest.Files{"x": nil})
	storetest.Add(t, s, "org/m/inner", modeltest.Files{"x": nil})
	storetest.Add(t, s, "b/runs/f", modeltest.Files{"x": nil})
	all := listed(s)
	if len(all) != 7 || all["b/runs/f"] != "x" || all["a/runs/e"] != st || all["hub/org/m"] != st {
		t.Errorf("the models are %q", all)
	}
	if version := must(s.Resolve("b/runs/f")); version.Folder != "" {
		t.Errorf("an added model lies in %s", version.Folder)
	}
	if files := viewtest.FilesUnder(t, view.New(s).WithAllFolders(), "models"); len(files) != len(all) {
		t.Errorf("the tree has %d files of %d models", len(files), len(all))
	}
	must(s.Remove("runs", store.RemoveOptions{}))
	must(s.Resolve("runs/e"))
}

func TestAVersionThatChangesNoModelKeepsTheNamesLoaded(t *testing.T) {
	f := newFolder(t, "/runs").commit(tree{"m/" + st: weights(1)})
	shown := names.Shown(f.repo)
	loaded := func() *journal.Version { return &must(shown.Model("runs/m")).Versions[0] }
	first := loaded()
	if f.commit(tree{"train.log": "x"}); loaded() != first {
		t.Error("the models were loaded again")
	}
	if f.commit(tree{"m/config.json": "{}"}); loaded().Files != 2 {
		t.Error("a change of the model does not show")
	}
}

func get(handler http.Handler, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func TestARunShowsItsWeightsBesideItsCheckpoints(t *testing.T) {
	f := newFolder(t, "/runs").commit(tree{"e/" + st: weights(1), "e/checkpoint-1/" + st: weights(2), "e-2/" + st: weights(3)})
	shown := view.New(f.store).WithAllFolders()
	want := modeltest.Files{"e/" + st: weights(1), "e/checkpoint-1/" + st: weights(2), "e-2/" + st: weights(3)}
	viewtest.WantFiles(t, viewtest.FilesUnder(t, shown, "models/runs"), want)
	must(0, fstest.TestFS(must(fs.Sub(shown, "models")), "runs/e/"+st, "runs/e/checkpoint-1/"+st))
	server := must(hub.NewHandler(shown, hub.Options{AnyHost: true, Folders: []string{"/runs"}}))
	for name, data := range want {
		if got := get(server, "/runs/"+strings.Replace(name, st, "resolve/main/"+st, 1)); !bytes.Equal(got.Body.Bytes(), data) {
			t.Errorf("%s is answered with %d and other bytes", name, got.Code)
		}
	}
}

func TestOthersSeeOnlyTheModelsOfTheFoldersThatAreNamed(t *testing.T) {
	open := newFolder(t, "/open").commit(tree{"m/" + st: weights(1), "m/config.json": "{}", "notes": "private"})
	s := open.store
	closed := adopt(t, s, "/closed").commit(tree{"m/" + st: weights(2)})
	pathsOf := func(name string) []string {
		model := storetest.TreeOf(s, name)
		file, _ := model.Entry(st)
		return []string{
			"models/" + name + "/" + st, "snapshots/" + model.Snapshot.String() + "/" + st, "hf/models--" + strings.ReplaceAll(name, "/", "--") + "/refs/main",
			"objects/" + file.ID.String(), "objects/" + model.Tensors()[0].ID.String(),
		}
	}
	version := must(history.Current(open.repo.Latest, open.id))
	page := must(s.Tree(version.Layout)).Entries()[0]
	never := []string{
		"objects/" + open.entries["notes"].ID.String(), "objects/" + open.entries["notes"].Spans[0].ID.String(),
		"snapshots/" + version.ID.String(), "objects/" + page.ID.String(),
	}
	check := func(who string, sees func(path string) bool, want bool, paths []string) {
		t.Helper()
		for _, path := range paths {
			if sees(path) != want {
				t.Errorf("%s sees %s: %v", who, path, !want)
			}
		}
	}
	in := func(shown *view.FS) func(string) bool {
		return func(path string) bool { _, err := shown.Stat(path); return err == nil }
	}
	owner := view.New(s).WithAllFolders()
	serving := func(folders ...string) func(string) bool {
		server := must(hub.NewHandler(owner, hub.Options{AnyHost: true, Folders: folders}))
		if text := get(server, "/views/").Body.String(); strings.Contains(text, "closed") || strings.Contains(text, "open/m") != (len(folders) > 0) {
			t.Errorf("with the folders %q the page is %s", folders, text)
		}
		return func(path string) bool {
			return get(server, "/views/"+strings.Replace(path, "/m/"+st, "/m/resolve/main/"+st, 1)).Code == http.StatusOK
		}
	}
	for who, sees := range map[string]func(string) bool{"a new tree": in(view.New(s)), "a server": serving()} {
		check(who, sees, false, pathsOf("open/m"))
		check(who, sees, false, never)
	}
	for who, sees := range map[string]func(string) bool{"a tree of one folder": in(owner.WithFolders("/open")), "a server of one folder": serving("/open")} {
		check(who, sees, true, pathsOf("open/m"))
		check(who, sees, false, pathsOf("closed/m"))
		check(who, sees, false, never)
	}
	check("the owner", in(owner), true, pathsOf("closed/m"))
	check("the owner", in(owner), false, never)
	if usage := must(s.WithFolders().Usage(t.Context())); usage.OnDisk+usage.Logical+int64(len(usage.Folders)) > 0 {
		t.Errorf("a store without its folders has the figures %+v", usage)
	}

	gone := pathsOf("closed/m")
	closed.commit(tree{"m": nil})
	check("the owner", in(owner), false, gone)
}

func TestOnlyTagKeepsAModelWithoutItsFiles(t *testing.T) {
	f := newFolder(t, "/runs").commit(tree{"e/m/" + st: weights(1), "e/n/" + st: weights(2)})
	s := f.store
	_, err := s.Remove("runs/e/m", store.RemoveOptions{})
	storetest.WantError(t, err, "delete its files", "/runs/e/m")
	_, err = s.Prune("runs/e/", 1, store.RemoveOptions{})
	storetest.WantError(t, err, "delete those", "/runs/e/m")
	_, err = s.Rename("runs/e/m", "x")
	storetest.WantError(t, err, "move its files", "/runs/e/m")
	_, err = s.DiffPath(t.Context(), "runs/e/m", modeltest.Files{st: weights(1)}.Write(t), store.DiffOptions{})
	storetest.WantError(t, err, "cannot prove", "tensorfs tag")
	if warmed := must(s.Warm(t.Context(), "runs/e/m", nil)); warmed.Files != 1 {
		t.Errorf("warm gives %+v", warmed)
	}

	from := must(s.Resolve("runs/e/m"))
	tagged := must(s.Tag("runs/e/m", "kept"))
	added := storetest.Add(t, storetest.OpenStore(t), "kept", modeltest.Files{st: weights(1)})
	if tagged.Snapshot != from.Snapshot || tagged.Layout != added.Layout || tagged.Folder != "" {
		t.Errorf("tag gives %+v, and add %+v", tagged, added.Version)
	}
	other := must(s.Resolve("runs/e/n"))
	f.commit(tree{"e": nil}).dropOldVersions()
	must(s.GC(t.Context(), store.GCOptions{}))
	f.wantNames("kept")
	if _, err := s.Tree(other.Layout); err == nil {
		_, err = must(s.Tree(other.Layout)).Open(st)
		if !errors.Is(err, store.ErrNotFound) {
			t.Errorf("a model whose files are gone opens with %v", err)
		}
	}
	if !bytes.Equal(f.read("kept", st), weights(1)) {
		t.Error("the tagged model has other bytes")
	}
	storetest.WantSound(t, s)
}

func (f *folder) dropOldVersions() {
	must(0, f.repo.Commit(func(record *journal.Record) error {
		for _, old := range must(history.OldVersions(f.repo.Indexed)) {
			record.Removed = append(record.Removed, old.Removal())
		}
		return nil
	}))
}

func TestExportOpensNoMoreThanTheFolderDoes(t *testing.T) {
	top := must(os.MkdirTemp("/tmp", "tensorfs-test-")) //nolint:usetesting // $TMPDIR may be private
	t.Cleanup(func() { _ = os.RemoveAll(top) })
	f := newFolder(t, top).commit(tree{"m/" + st: weights(1), "m/config.json": "{}"})
	f.chmod("m/"+st, 0o600)
	for mode, private := range map[fs.FileMode]int{0o755: 1, 0o700: 2} {
		must(0, os.Chmod(top, mode))
		version := must(f.store.Resolve(top[len("/tmp/"):] + "/m"))
		if got := must(view.New(f.store).Export(t.Context(), version, t.TempDir()+"/out", view.ExportOptions{})); got.Private != private {
			t.Errorf("from a folder of mode %o, %d files are private, want %d", mode, got.Private, private)
		}
	}
}

func TestAFoldersFiguresCountNothingTwice(t *testing.T) {
	const tensorSize = 1 << 20
	large := func(seed uint64) []byte { return modeltest.Safetensors(modeltest.Weights("w", seed, tensorSize/4)) }
	f := newFolder(t, "/runs").commit(tree{"a/" + st: large(1), "b/" + st: large(1), "c/" + st: large(2), "gone/" + st: large(3), "data.npy": large(4), "notes": "x"})
	gone := must(f.store.Measure(t.Context())).Under("runs/gone").Exclusive
	f.commit(tree{"gone": nil})
	storetest.Add(t, f.store, "added", modeltest.Files{st: large(5)})
	usage := must(f.store.Measure(t.Context()))
	fileSize, folder := int64(len(large(1))), usage.Folders[0]
	if len(usage.Models) != 1 || len(folder.Models) != 3 || folder.Files != 5 || folder.Size != 4*fileSize+1 || usage.Logical != 5*fileSize+1 {
		t.Fatalf("the figures are %+v", usage.Usage)
	}
	if rest := usage.Stored - usage.Models[0].Portion - folder.Portion - usage.Catalogues.Portion; max(rest, -rest) > 5 || usage.Catalogues.Portion > 0 {
		t.Errorf("the portions miss %d bytes of %+v", rest, usage.Usage)
	}
	if usage.Saved.Dedup < tensorSize || usage.Saved.Dedup > tensorSize+1000 || folder.Exclusive < folder.Portion-1000 {
		t.Errorf("one tensor is a repeat, and the folder shares none, but the figures are %+v", usage.Usage)
	}
	if a, c := folder.Models[0], folder.Models[2]; a.Exclusive > 0 || a.Portion < tensorSize/4 || c.Exclusive < tensorSize/2 || c.Folder != "/runs" {
		t.Errorf("a model with a twin has %+v, and one without %+v", a, c)
	}
	if related := usage.Related("runs/a"); len(related) != 1 || related[0].Name != "runs/b" {
		t.Errorf("runs/a is related to %+v", related)
	}
	if old := usage.OldVersions; old < gone-1000 || old > gone+5000 || old > usage.Dead || old != folder.OldVersions {
		t.Errorf("old versions hold %d of %d dead bytes, and the deleted model took %d", old, usage.Dead, gone)
	}
	f.dropOldVersions()
	if after := must(f.store.Usage(t.Context())); after.OldVersions != 0 || after.Stored != usage.Stored {
		t.Errorf("without old versions the figures are %+v", after)
	}
}
