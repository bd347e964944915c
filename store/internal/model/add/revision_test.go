package add_test

import (
	"io/fs"
	"maps"
	"os"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/folder/stub"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/remote"
	"tensorfs/store/view"
)

const repository = "hub/models--m/"

var (
	older, newer = strings.Repeat("a", 40), strings.Repeat("b", 40)
	weights      = Safetensors(Weights("w", 1, 10))
	whole        = Files{"config.json": []byte("{}"), "model.safetensors": weights, "unet/model.safetensors": weights}
)

// fetch puts a revision into the cache in the working directory, and leads main to it.
func fetch(t *testing.T, name string, files Files) {
	files.WriteTo(t, repository+"snapshots/"+name)
	Files{"refs/main": []byte(name)}.WriteTo(t, repository)
}

func importCache(t *testing.T, s *store.Store, exclude ...string) store.Imported {
	return Must(s.AddHubCache(t.Context(), "hub", store.AddOptions{Exclude: exclude}))
}

func readHub(s *store.Store, path string) string {
	return string(Must(fs.ReadFile(view.New(s), "hf/models--m/"+path)))
}

func TestAPartOfAModelDisplacesNoWholeOne(t *testing.T) {
	config, etag := Files{"config.json": []byte("[]")}, strings.Repeat("e", 64)
	index := []byte(`{"weight_map": {"w": "model-00001-of-00002.safetensors", "v": "model-00002-of-00002.safetensors"}}`)
	for name, c := range map[string]struct {
		files, beside Files
		current, main string
	}{
		"no file yet":           {Files{}, nil, older, older},
		"only litter":           {Files{".DS_Store": nil}, nil, older, older},
		"a begun blob":          {config, Files{"models--m/blobs/1.incomplete": nil}, older, older},
		"a lock without a blob": {config, Files{"models--m/blobs/1": nil, ".locks/models--m/" + etag + ".lock": nil}, older, older},
		"all but a small file":  {Files{"model.safetensors": weights, "unet/model.safetensors": weights}, Files{"models--m/blobs/1.0123abcd.incomplete": nil}, older, older},
		"a component's weights": {Files{"unet/model.safetensors": weights, "new.json": nil}, Files{"models--m/blobs/1.incomplete": nil}, older, older},
		"a side file's weights": {Files{"unet/model.safetensors": weights, "mmproj.safetensors": weights}, Files{"models--m/blobs/1.incomplete": nil}, older, older},
		"one shard of two":      {Files{"model.safetensors.index.json": index, "model-00001-of-00002.safetensors": weights}, nil, older, older},
		"only the config":       {config, nil, older, newer},
		"only the index":        {Files{"model.safetensors.index.json": index}, nil, older, newer},
		"an empty component":    {Files{"model.safetensors": weights, "unet/config.json": nil}, nil, older, newer},
		"weights that moved":    {Files{"q8/model.safetensors": weights}, nil, newer, newer},
		"a stale begun blob":    {whole, Files{"models--m/blobs/1.incomplete": nil}, newer, newer},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			knowing, fresh := OpenStore(t), OpenStore(t)
			fetch(t, older, whole)
			importCache(t, knowing)
			fetch(t, newer, c.files)
			c.beside.WriteTo(t, "hub")
			for _, s := range []*store.Store{knowing, fresh} {
				importCache(t, s)
				if current, main := Must(s.Resolve("m")).Commit, readHub(s, "refs/main"); current != c.current || main != c.main {
					t.Errorf("current is %s, and main %s", current, main)
				}
			}
			versions := len(Must(fresh.Model("m")).Versions)
			if importCache(t, fresh); len(Must(fresh.Model("m")).Versions) != versions {
				t.Error("a second import added a version")
			}

			rest := maps.Clone(whole)
			rest["model-00002-of-00002.safetensors"] = Safetensors(Weights("v", 1, 10))
			fetch(t, newer, rest)
			if importCache(t, fresh); Must(fresh.Resolve("m")).Commit != newer || readHub(fresh, "refs/main") != newer {
				t.Error("the finished download is not current")
			}
		})
	}
}

func TestAPartialDownloadIsImportedWithANotice(t *testing.T) {
	t.Chdir(t.TempDir())
	files := Files{"model.safetensors.index.json": []byte(`{"weight_map": {"w": "1.safetensors"}}`)}
	fetch(t, older, files)
	s := OpenStore(t)
	imported := importCache(t, s)
	if len(imported.Skipped) > 0 {
		t.Fatal(imported.Skipped)
	}
	wantPhrases(t, imported.Added[0].Notices, "is a partial download: 1.safetensors is missing")
	WantFiles(t, s, "m", files)
}

func TestACacheMadeByHand(t *testing.T) {
	layOut(t, Files{repository + "snapshots/main/old": nil, "disk/f": []byte("far"), repository + "refs/v1": []byte("\ufefflocal\r\n")},
		map[string]string{repository + "snapshots/local/sub": "../../../../disk", repository + "refs/stable": "v1"})
	s, other, bucket := OpenStore(t), OpenStore(t), Must(remote.Open(t.Context(), "file://"+t.TempDir()))
	importCache(t, s)
	// Such a directory is no commit, so what leaves it must leave the store's version too.
	Check(t, os.Rename(repository+"snapshots/main/old", repository+"snapshots/main/new"))
	if skipped := importCache(t, s).Skipped; len(skipped) > 0 {
		t.Fatal(skipped)
	}
	Must(s.Push(t.Context(), bucket, store.TransferOptions{}))
	Must(other.Pull(t.Context(), bucket, store.TransferOptions{}))
	WantFiles(t, other, "m", Files{"new": nil})
	for path, want := range map[string]string{"refs/main": "main", "refs/v1": "local", "refs/stable": "local", "snapshots/local/sub/f": "far"} {
		if got := readHub(other, path); got != want {
			t.Errorf("%s is %q", path, got)
		}
	}
}

func TestAHalfCopiedDirectoryNeedsForce(t *testing.T) {
	for _, lost := range [][]string{{"model.safetensors"}, {"model.safetensors", "unet/model.safetensors"}} {
		t.Chdir(t.TempDir())
		s, half := OpenStore(t), maps.Clone(whole)
		fetch(t, "main", whole)
		importCache(t, s)
		for _, file := range lost {
			delete(half, file)
			Check(t, os.Remove(repository+"snapshots/main/"+file))
		}
		wantPhrases(t, importCache(t, s).Skipped, "--force")
		WantFiles(t, s, "m", whole)
		Must(s.AddHubCache(t.Context(), "hub", store.AddOptions{Force: true}))
		if skipped := importCache(t, s).Skipped; len(skipped) > 0 {
			t.Error(skipped)
		}
		WantFiles(t, s, "m", half)
	}
}

func TestALostBlobDoesNotUndoAnImport(t *testing.T) {
	layOut(t, Files{repository + "blobs/1": []byte("f")}, map[string]string{repository + "snapshots/" + older + "/f": "../../blobs/1"})
	s := OpenStore(t)
	importCache(t, s)
	Check(t, os.Remove(repository+"blobs/1"))
	importCache(t, s)
	WantFiles(t, s, "m", Text("f"))
	if proof := Must(s.DiffHubCache(t.Context(), "hub", store.DiffOptions{})); !proof.Held {
		t.Errorf("%+v", proof)
	}
}

func TestLitterIsNoLoss(t *testing.T) {
	x, etag := []byte("x"), strings.Repeat("e", 64)
	litter := Files{
		"xet/logs/1.log": x, "modules/transformers_modules/m/code.py": x, ".check_for_update_done": x,
		"hub/._models--m": []byte("\x00\x05\x16\x07"), "hub/Thumbs.db": x, "hub/@eaDir/m/preview": x, "hub/tmpab12cd34/dummy_file_src": nil,
		"hub/.locks/models--m/" + etag + ".lock.soft": x, "hub/blobs/ee/" + etag + ".refs.0123abcd.tmp": x,
		"hub/models--gated/refs/main": []byte(older), "hub/models--gated/.no_exist/" + older + "/f": nil,
		repository + "blobs/" + etag: x, repository + "blobs/" + etag + ".lock": x, repository + "blobs/" + etag + ".0123abcd.incomplete": x,
		repository + "refs/main.0123abcd.tmp": []byte(older), repository + "refs/desktop.ini": x, repository + "trees/tmpab12cd34.tmp": x,
	}
	layOut(t, litter, map[string]string{
		repository + "snapshots/" + older + "/f": "../../blobs/" + etag, repository + "blobs/.1.0123abcd.shared": "gone",
		repository + "latest": "snapshots/" + older, "hub/tmpab12cd34/dummy_file_dst": "dummy_file_src",
	})
	imported := Must(OpenStore(t).AddHubCache(t.Context(), ".", store.AddOptions{}))
	if len(imported.Skipped) > 0 || len(imported.Added) != 1 || len(imported.Added[0].Refs) > 0 {
		t.Errorf("%+v", imported)
	}
}

func TestWhatIsNotStoredIsNamedWithItsCure(t *testing.T) {
	x, flat := []byte("x"), strings.Repeat("f", 64)
	layOut(t, Files{
		repository + "snapshots/" + older + "/f": nil, "token": x, "modules/mine.py": x, "transformers/models--n/snapshots/1/f": x,
		"hub/" + flat: x, "hub/" + flat + ".json": []byte(`{"url": "https://example.com/m.bin"}`), "hub/models--loose/config.json": x,
		repository + "version.txt": x, repository + "snapshots/config.json": x, repository + "blobs/stray": x,
	}, map[string]string{"hub/models--far": "/unmounted/models--far", repository + "blobs/absorbed": stub.New(store.ID{}).Target()})
	s := OpenStore(t)
	skipped := Must(s.AddHubCache(t.Context(), ".", store.AddOptions{})).Skipped
	wantPhrases(t, skipped, "token holds a login", "modules is not a model", "transformers is another cache", "download of https://example.com/m.bin",
		"loose has no snapshots", "version.txt belongs to no", "config.json is not the directory", "stray belongs to no", "far is a link to nothing", "absorbed is a stub")

	exclude := []string{"token", "modules", "transformers", flat, "models--{loose,far}", "version.txt", "config.json", "blobs"}
	if imported := Must(s.AddHubCache(t.Context(), ".", store.AddOptions{Exclude: exclude})); len(imported.Skipped) > 0 || len(imported.Notices) != len(skipped) {
		t.Errorf("%+v", imported)
	}
}
