package compat

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/zeebo/blake3"

	"tensorfs/integration/internal/harness"
)

// fixture is a store and a remote that a release has written, with what went into them.
type fixture struct {
	release             string // the path of its binary
	storeDir, remoteDir string

	// originals holds the true content of directories of the mount, by their path there.
	originals map[string]tree
	// objects holds files and tensors by their ID.
	objects map[string][]byte
	// removed is a version that the release has removed, but not yet collected.
	removed added

	// The rest is what the release itself gave back. It covers what has no original, such as a converted view.
	mounted  tree
	exported map[string]tree
	answers  map[string]any
}

type added struct {
	ID     string
	Stored int
	files  tree
}

// queries print the same wherever the models are held. Later releases may add keys.
var queries = []string{
	"ls", "log run/step", "log org/hub", "inspect base", "inspect containers", "inspect orbax/a", "diff base tuned",
	"neuron ls", "neuron ls --cache", "neuron status", "workload ls", "workload sources",
}

// exports are command lines that take a directory to write.
var exports = []string{
	"export tuned --as tvm", "export tvm --as safetensors", "export orbax/b --as safetensors", "neuron export", "workload export",
}

// llama returns a model whose largest tensor has several chunks. Seed 0 is the base, and any other a fine-tune of it.
func llama(seed uint64) harness.Files {
	embedding := harness.Weights(1, 5<<19)
	if seed != 0 {
		embedding = harness.Tuned(seed, embedding)
	}
	return harness.Files{
		"model.safetensors": harness.Safetensors(map[string][]byte{"embedding": embedding, "head": harness.Weights(2, 100_000)}),
		"config.json":       []byte(`{"model_type": "llama"}`),
	}
}

func smallModel(seed uint64) harness.Files {
	return harness.Files{"model.safetensors": harness.Safetensors(map[string][]byte{
		"own": harness.Weights(seed, 200_000), "frozen": harness.Weights(3, 100_000),
	})}
}

func newFixture(t *testing.T, commit string) *fixture {
	f := &fixture{
		release: harness.ReleaseBinary(t, commit), remoteDir: filepath.Join(t.TempDir(), "remote"),
		originals: map[string]tree{}, objects: map[string][]byte{}, exported: map[string]tree{}, answers: map[string]any{},
	}
	s := harness.NewStore(t).Using(f.release)
	f.storeDir = s.Dir
	f.addModels(t, s)
	f.addFormats(t, s)
	f.addHubCache(t, s)
	f.addCatalogues(t, s)
	s.Run("warm", "run/step")
	s.Run("push", "file://"+f.remoteDir)

	m := s.Mount()
	f.mounted = readTree(t, m.Dir)
	must(t, m.Stop())
	for _, view := range []string{"models", "snapshots", "tvm", "safetensors", "hf", "neuron", "workloads"} {
		if len(f.mounted.under(view)) == 0 {
			t.Fatalf("the release shows nothing in %s/", view)
		}
	}
	for _, line := range exports {
		f.exported[line] = export(t, s, strings.Fields(line)...)
	}
	for _, line := range queries {
		f.answers[line] = answer(s, line)
	}
	return f
}

// add stores dir and notes it as an original.
func (f *fixture) add(t *testing.T, s *harness.Store, name, dir string) added {
	version := added{files: readTree(t, dir)}
	s.JSON(&version, "add", dir, name)
	f.originals["models/"+name] = version.files
	f.originals["snapshots/"+version.ID] = version.files
	return version
}

// addModels stores versions, deltas and an alias, and leaves work for gc.
func (f *fixture) addModels(t *testing.T, s *harness.Store) {
	add := func(name string, files harness.Files) added { return f.add(t, s, name, files.Write(t, t.TempDir())) }
	base, tuned := add("base", llama(0)), add("tuned", llama(1))
	if tuned.Stored > base.Stored/2 {
		t.Fatalf("the fine-tune takes %d bytes and its base %d, so it is no delta", tuned.Stored, base.Stored)
	}
	f.originals["safetensors/tuned"] = tuned.files
	s.Run("tag", "tuned", "alias")
	f.originals["models/alias"] = tuned.files

	weights := llama(1)["model.safetensors"]
	f.objects[fmt.Sprintf("%x", blake3.Sum256(weights))] = weights
	var inspected struct{ Tensors []struct{ ID string } }
	s.JSON(&inspected, "inspect", "tuned")
	f.objects[inspected.Tensors[0].ID] = harness.Tuned(1, harness.Weights(1, 5<<19))

	// The first version's pack also holds the frozen tensor, so gc has to rewrite it.
	f.removed = add("run/step", smallModel(10))
	add("run/step", smallModel(11))
	add("run/step", smallModel(12))
	s.Run("rm", "run/step@"+f.removed.ID)
	delete(f.originals, "snapshots/"+f.removed.ID)

	// This delta outlives the name of its base.
	gone := add("gone", harness.Files{"w.safetensors": harness.Safetensors(map[string][]byte{"w": harness.Weights(4, 300_000)})})
	add("orphan", harness.Files{"w.safetensors": harness.Safetensors(map[string][]byte{"w": harness.Tuned(4, harness.Weights(4, 300_000))})})
	s.Run("rm", "gone")
	delete(f.originals, "models/gone")
	delete(f.originals, "snapshots/"+gone.ID)
}

// addFormats stores every kind of container, and what else a directory can hold.
func (f *fixture) addFormats(t *testing.T, s *harness.Store) {
	f.add(t, s, "containers", harness.Shared(t, "samples/containers"))
	for _, name := range []string{"m.gguf", "m.npz", "legacy.pt", "inline.onnx"} { // alone, each has converted views
		data, err := os.ReadFile(harness.Shared(t, "samples/containers/"+name))
		must(t, err)
		f.add(t, s, "alone/"+name, harness.Files{name: data}.Write(t, t.TempDir()))
	}
	f.add(t, s, "orbax/a", harness.Shared(t, "samples/orbax/ocdbt_a"))
	f.add(t, s, "orbax/b", harness.Shared(t, "samples/orbax/ocdbt_zarr3_b"))

	shards := filepath.Join(t.TempDir(), "shards")
	s.Run("export", "base", shards, "--as", "tvm")
	f.originals["tvm/tvm"] = f.add(t, s, "tvm", shards).files

	odd := harness.Files{
		"empty": nil, "run.sh": []byte("#!/bin/sh\n"), "模型/caf\xe9": []byte("odd name"), "plain.bin": harness.Weights(5, 3<<19),
	}.Write(t, t.TempDir())
	must(t, os.Chmod(filepath.Join(odd, "run.sh"), 0o755))
	must(t, os.Mkdir(filepath.Join(odd, "hollow"), 0o755))
	must(t, os.Symlink("模型", filepath.Join(odd, "link")))
	f.add(t, s, "odd", odd)
}

// addHubCache imports a Hugging Face cache with two revisions.
func (f *fixture) addHubCache(t *testing.T, s *harness.Store) {
	const repository = "models--org--hub"
	cache, refs := t.TempDir(), harness.Files{}
	for i, ref := range []string{"v1", "main"} {
		commit, files := strings.Repeat(fmt.Sprint(i+1), 40), smallModel(20+uint64(i))
		refs[ref] = []byte(commit)
		harness.Files{ref: files["model.safetensors"]}.Write(t, filepath.Join(cache, repository, "blobs"))
		snapshot := filepath.Join(repository, "snapshots", commit)
		must(t, os.MkdirAll(filepath.Join(cache, snapshot), 0o755))
		must(t, os.Symlink("../../blobs/"+ref, filepath.Join(cache, snapshot, "model.safetensors")))
		f.originals["hf/"+snapshot] = readTree(t, files.Write(t, t.TempDir()))
		f.originals["models/org/hub"] = f.originals["hf/"+snapshot]
	}
	f.originals["hf/"+repository+"/refs"] = readTree(t, refs.Write(t, filepath.Join(cache, repository, "refs")))
	s.Run("add", cache)
}

func (f *fixture) addCatalogues(t *testing.T, s *harness.Store) {
	s.Run("neuron", "import", harness.Shared(t, "samples/neuron"))
	const entry = "neuronxcc-2.14.227.0+2d4f85be/MODULE_8203280067816556561+ade7b014"
	f.originals["neuron/cache/"+entry] = readTree(t, harness.Shared(t, "samples/neuron/compiler_cache/"+entry))

	feature := harness.Files{"graph.neff": []byte("compiled")}.Write(t, t.TempDir())
	s.Run("neuron", "add", feature, "-m", "org/hub", "-v", "2.15.0", "--shape", "input_ids=4x512", "--precision", "torch.bfloat16",
		"--cores", "2", "--model-hash", "aa", "--neuron-hash", "bb", "--model-type", "llama")
	f.originals["neuron/2.15.0/llama/aa/bb"] = readTree(t, feature)

	s.Run("workload", "import", harness.Shared(t, "samples/workloads/ck/tensor-conv-0001"))
	for _, name := range []string{"cpu-shapes.log", "cpu-tune.log", "autotvm-llvm.log"} {
		path := harness.Shared(t, "samples/workloads/"+name)
		var sources []struct{ ID string }
		s.JSON(&sources, "workload", "import", path)
		f.originals["workloads/sources/"+sources[0].ID[:12]] = tree{name: describe(t, path)}
	}
}

// export runs a command with a new directory as its last argument, and returns what it writes there.
func export(t *testing.T, s *harness.Store, args ...string) tree {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "out")
	s.Run(append(args, dir)...)
	return readTree(t, dir)
}

func answer(s *harness.Store, query string) any {
	s.T.Helper()
	var value any
	s.JSON(&value, strings.Fields(query)...)
	return value
}

func jsonText(value any) string {
	text, _ := json.Marshal(value) // it came from JSON
	return string(text)
}
