package models_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/view"
)

const st = "model.safetensors"

func TestWhatIsAModel(t *testing.T) {
	w, array := weights(1), modeltest.NPY(modeltest.Floats("a", 1))
	for name, c := range map[string]struct {
		files tree
		want  map[string]string
	}{
		"a run": {
			tree{"e/checkpoint-1/" + st: w, "e/checkpoint-1/global_step1/optim.pt": w, "e/checkpoint-2/" + st: w, "e/train.log": "x", "notes.txt": "x"},
			map[string]string{"runs/e/checkpoint-1": "global_step1/optim.pt " + st, "runs/e/checkpoint-2": st},
		},
		"a run with its final weights": {
			tree{"e/" + st: w, "e/config.json": "{}", "e/train.log": "x", "e/.env": "x", "e/wandb/a": "x", "e/checkpoint-1/" + st: w, "e/last": link("checkpoint-1")},
			map[string]string{"runs/e": "config.json " + st, "runs/e/checkpoint-1": st},
		},
		"a run of files": {
			tree{"e/epoch=1.ckpt": w, "e/epoch=2.ckpt": w, "e/log.txt": "x", "s/step9-00001-of-00002.safetensors": w, "s/step9-00002-of-00002.safetensors": w},
			map[string]string{"runs/e/epoch=1.ckpt": "epoch=1.ckpt", "runs/e/epoch=2.ckpt": "epoch=2.ckpt", "runs/s": "step9-00001-of-00002.safetensors step9-00002-of-00002.safetensors"},
		},
		"a folder that is one model": {
			tree{st: w, "tokenizer/vocab.txt": "x", ".gitattributes": "x", ".git/lfs/objects/big.bin": w},
			map[string]string{"runs": ".gitattributes " + st + " tokenizer/vocab.txt"},
		},
		"a pipeline beside its checkpoints": {
			tree{"sd/model_index.json": "{}", "sd/unet/" + st: w, "sd/vae/" + st: w, "sd/checkpoint-5/unet/" + st: w, "sd/train.log": "x"},
			map[string]string{"runs/sd": "model_index.json unet/" + st + " vae/" + st, "runs/sd/checkpoint-5": "unet/" + st},
		},
		"sentence-transformers": {
			tree{"s/modules.json": "[]", "s/" + st: w, "s/2_Dense/" + st: w},
			map[string]string{"runs/s": "2_Dense/" + st + " " + st + " modules.json"},
		},
		"Orbax": {
			tree{"o/1/_CHECKPOINT_METADATA": "{}", "o/1/default/manifest.ocdbt": "x", "o/2.orbax-checkpoint-tmp-0/default/manifest.ocdbt": "x"},
			map[string]string{"runs/o/1": "_CHECKPOINT_METADATA default/manifest.ocdbt"},
		},
		"data": {
			tree{"d/a.npy": array, "d/b.npy": array, "lib/x.pth": "import x", "datasets--a--b/snapshots/c/" + st: w, "blobs/" + commitOf("a"): w},
			map[string]string{},
		},
		"files that the version lacks": {
			tree{"a/" + st: w, "a/config.json": lacking{}, "b/" + st: lacking{}, "b/config.json": "{}", "c/" + st: w, "c/train.log": lacking{}},
			map[string]string{"runs/c": st},
		},
		"links": {
			tree{
				"a/" + st: w, "a/self": link("self"), "a/up": link(".."), "a/here": link("."), "b/" + st: link("/data/runs/a/" + st),
				"c/" + st: link("../../runs/b/" + st), "out/" + st: link("../../other/" + st), "circle/" + st: link(st),
			},
			map[string]string{"runs/a": st + " self up", "runs/b": st, "runs/c": st},
		},
		"odd names": {
			tree{"a@b\xff/" + st: w, "a@b\xff/\xfe": "x", "models--/snapshots/c/" + st: w, "models--..--x/snapshots/\xff/" + st: w},
			nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFolder(t, "/data/runs").commit(c.files)
			if c.want != nil {
				f.want(c.want)
			} else if got := listed(f.store); len(got) != 2 || got["runs/a%40b%FF"] != st+" \xfe" {
				t.Errorf("the models are %q", got)
			}
			storetest.WantSound(t, f.store)
		})
	}
}

func TestAModelHasTheSnapshotThatAddGives(t *testing.T) {
	files := modeltest.Files{st: weights(1), "a-b": nil, "a/b": []byte("x"), "run.sh": []byte("y")}
	dir := files.Write(t)
	must(0, errors.Join(os.Chmod(dir+"/run.sh", 0o755), os.Symlink("a", dir+"/dir"), os.Symlink("a/b", dir+"/file"), os.Symlink("no", dir+"/dead")))
	f := newFolder(t, "/runs").commit(tree{"m/" + st: files[st], "m/a-b": "", "m/a/b": "x", "m/run.sh": "y", "m/dir": link("a"), "m/file": link("a/b"), "m/dead": link("no")})
	f.chmod("m/run.sh", 0o755)
	added := must(storetest.OpenStore(t).Add(t.Context(), dir, store.AddOptions{Name: "m"}))
	got := must(f.store.Resolve("runs/m"))
	if got.Snapshot != added.Snapshot || got.Size != added.Size || got.Tensors != 1 || got.Folder != "/runs" || got.Source != "/runs/m" {
		t.Errorf("the folder has %+v, and add gives %+v", got, added.Version)
	}
}

func TestAHubCacheShowsTheRevisionOfMain(t *testing.T) {
	const repository = "hub/models--org--m/"
	f := newFolder(t, "/hf").commit(cached("org/m", commitOf("b"), modeltest.Files{st: weights(1), "sub/config.json": []byte("{}")}))
	f.commit(cached("org/m", commitOf("a"), modeltest.Files{st: weights(2)})).commit(tree{repository + "refs/pr/1": commitOf("b")})
	versions := must(f.store.Model("org/m")).Versions
	if got := fmt.Sprint(versions[0].Commit, versions[0].Refs, versions[1].Commit, versions[1].Refs); got != commitOf("b")+"[pr/1]"+commitOf("a")+"[main]" {
		t.Errorf("the versions are %s", got)
	}
	if !bytes.Equal(f.read("org/m", st), weights(2)) || !bytes.Equal(f.read(versions[0].Ref(), st), weights(1)) {
		t.Error("a revision has other bytes")
	}

	f.commit(cached("org/m", commitOf("c"), modeltest.Files{"tokenizer.json": []byte("[]")}))
	f.commit(tree{repository + "trees/" + commitOf("c") + ".json": `{"files": {"` + st + `": {}}}`})
	f.want(map[string]string{"org/m": st})
	hub := view.New(f.store).WithAllFolders()
	if main := must(fs.ReadFile(hub, "hf/models--org--m/refs/main")); string(main) != commitOf("c") {
		t.Errorf("main leads to %s, unlike in the cache", main)
	}
	must(fs.Stat(hub, "hf/models--org--m/trees/"+commitOf("c")+".json"))
	f.commit(tree{repository[:len(repository)-1]: nil}).wantNames()
}

func TestAModelFollowsWhatItsLinksLeadTo(t *testing.T) {
	const blob = "hub/blobs/ab/" + "0123456789abcdef0123456789abcdef"
	f := newFolder(t, "/hf").commit(tree{
		blob: lacking{}, "hub/models--m/blobs/x": link("../../blobs/ab/0123456789abcdef0123456789abcdef"),
		"hub/models--m/snapshots/" + commitOf("a") + "/" + st: link("../../blobs/x"),
	})
	f.wantNames()
	for seed := range uint64(2) {
		if f.commit(tree{blob: weights(seed)}); !bytes.Equal(f.read("m", st), weights(seed)) {
			t.Error("the model does not have its blob's bytes")
		}
	}
	f.commit(tree{blob: nil}).wantNames()
	for item, err := range f.store.Items(stub.ModelKind, "") {
		if kept := must(f.store.Tree(must(item, err).Layouts[0])).Entries(); len(kept) > 0 {
			t.Errorf("an item still holds %v", kept)
		}
	}
}

func TestOllamasModelsAreNamedByTheirManifests(t *testing.T) {
	digest := func(digit string) string { return strings.Repeat(digit, 64) }
	layer := func(role, digit string) string {
		return `{"mediaType": "application/vnd.ollama.image.` + role + `", "digest": "sha256:` + digest(digit) + `"}`
	}
	manifest := func(layers ...string) string { return `{"layers": [` + strings.Join(layers, ",") + `]}` }
	const registry = "models/manifests/registry.ollama.ai/"
	f := newFolder(t, "/home/.ollama").commit(tree{
		"models/blobs/sha256-" + digest("a"): weights(1), "models/blobs/sha256-" + digest("b"): "text",
		registry + "library/llama3/8b":  manifest(layer("model", "a"), layer("template", "b"), layer("license", "b"), layer("license", "b")),
		registry + "me/tuned/latest":    manifest(layer("model", "a"), layer("../..", "b")),
		"models/manifests/hf.co/o/n/q4": manifest(layer("model", "c")),
		registry + "library/bad/json":   "{",
		registry + "library/bad/digest": `{"layers": [{"digest": "../../id_ed25519"}]}`,
		"id_ed25519":                    "key",
	})
	f.want(map[string]string{"llama3:8b": "LICENSE LICENSE-2 manifest.json model.gguf template", "me/tuned:latest": "_.. manifest.json model.gguf"})
	f.commit(tree{"models/blobs/sha256-" + digest("c"): weights(2), "models/blobs/sha256-" + digest("b"): nil}).wantNames("hf.co/o/n:q4")
	_, err := f.store.Remove("hf.co/o/n:q4", store.RemoveOptions{})
	storetest.WantError(t, err, "ollama rm hf.co/o/n:q4")
}

func TestDamageHidesAModelUntilItCanBeRead(t *testing.T) {
	f := newFolder(t, "/runs").commit(tree{"a/" + st: weights(1), "b/" + st: weights(2)})
	f.fail = func(key object.Key) error {
		if key.ID == f.entries["a/"+st].Tree {
			return fs.ErrInvalid
		}
		return nil
	}
	f.commit(tree{"a/config.json": "{}"}).wantNames("runs/b")
	f.fail = func(object.Key) error { return fs.ErrInvalid }
	f.commit(tree{"b/config.json": "{}"}).wantNames()
	f.fail = nil
	f.commit(tree{"other": "x"}).wantNames("runs/a", "runs/b")
}

func TestFollowingChangesGivesWhatAFreshLookDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	f, most := newFolder(t, "/runs"), 0
	for round := range 80 {
		edits := tree{}
		for range 1 + random.IntN(5) {
			dir := pick("", "a/", "a/", "b/", "models--m/snapshots/", "models--m/") + pick("", "", "checkpoint-1/", "unet/", "a/")
			name := dir + pick(st, st, st, "step1.pt", "step2.pt", "config.json", "modules.json", "_METADATA", "x.log", "unet", "blobs/x", "manifests/x")
			values := []any{weights(1), weights(2), weights(3), "text", nil, nil, nil, nil, lacking{}, link("../" + st), link("/runs/b/" + st)}
			edits[name] = values[random.IntN(len(values))]
		}
		if round%8 == 0 {
			edits[pick("a", "b", "_METADATA", "modules.json", "models--m/snapshots")] = nil
		}
		followed := listed(f.commit(edits).store)
		if f.commitAfter(true, func(*batch.Batch) {}); f.items > 0 {
			t.Fatalf("after %q the models were\n%q, and are\n%q", slices.Sorted(maps.Keys(edits)), followed, listed(f.store))
		}
		most = max(most, len(followed))
	}
	if most < 3 {
		t.Errorf("there were never more than %d models", most)
	}
}

func TestAChangeCostsWhatHasChanged(t *testing.T) {
	array := modeltest.NPY(modeltest.Floats("a", 1))
	costWith := func(scale int) (loads int) {
		files := tree{st: weights(1), "e/train.log": "a"}
		for i := range 5000 * scale {
			files[fmt.Sprintf("data/%d.npy", i)], files[fmt.Sprintf("latents/%d.pt", i)] = array, array
			files[fmt.Sprintf("images/%d/%d.jpg", i/50, i)] = "x"
		}
		for i := range 100 * scale {
			files[fmt.Sprintf("e/checkpoint-%d/%s", i, st)] = weights(2)
		}
		f := newFolder(t, "/runs").commit(files)
		if got := listed(f.store); len(got) != 100*scale+1 || got["runs"] != st {
			t.Fatalf("there are %d models, and the top one has %.100q", len(got), got["runs"])
		}
		if f.commit(tree{"e/train.log": "ab", "data/7.npy": "x", "images/1/51.jpg": "y"}); f.items > 0 {
			t.Errorf("files that are in no model have changed %d items", f.items)
		}
		loads = f.loads
		if f.commit(tree{"e/checkpoint-7/" + st: weights(3)}); f.items != 1 {
			t.Errorf("one model has changed %d items", f.items)
		}
		return loads + f.loads
	}
	if small, large := costWith(1), costWith(5); large > small*3/2 {
		t.Errorf("the same changes read %d objects, and %d in a folder five times as large", small, large)
	}
}
