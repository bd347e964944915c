//go:build linux

package neuron

import (
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/store/neuron"
)

func TestSampleCache(t *testing.T) {
	s := harness.NewStore(t)
	m, sample := s.Mount(), harness.Shared(t, "samples/neuron/compiler_cache")
	result := importPath(s, sample)
	equal(t, "entries", result.Entries, neuron.Count{Found: 3, New: 3})
	equal(t, "left out", states(result.LeftOut), map[neuron.State]int{neuron.Failed: 3, neuron.Locked: 1, neuron.GraphOnly: 1})

	good, journal := readFiles(t, sample), readFiles(t, s.Dir+"/journal")
	again := s.Run("neuron", "import", sample)
	journal.Check(t, s.Dir+"/journal")
	equal(t, again+" has the counts", strings.Contains(again, "3 failed, 1 locked, 1 graph-only"), true)
	delete(good, "lock")
	for _, verdict := range result.LeftOut {
		equal(t, again+" names "+verdict.Path, strings.Contains(again, verdict.Path), true)
		maps.DeleteFunc(good, func(name string, _ []byte) bool { return path.Dir(name) == verdict.Path })
	}
	equal(t, "good files", len(good), 9)
	for _, command := range []string{"gc", "reindex", "verify"} {
		s.Run(command)
		good.Check(t, m.Path("neuron/cache"))
	}
}

// repository returns a legacy repository of two models, and what it puts in a compile cache.
func repository(t *testing.T) (repo, cache harness.Files) {
	s := harness.NewStore(t)
	repo, cache = harness.Files{}, harness.Files{}
	for i, model := range []string{"org/bert", "org/bert-large"} {
		files := finished(module(i), "neff of "+model)
		maps.Copy(files, finished(module(9), "shared"))
		maps.Copy(cache, files)
		s.Run(addArgs(files.Write(t, t.TempDir()), model, model[4:])...)
		for name, data := range files {
			repo[path.Join(version, "bert", "m"+model[4:], "n"+model[4:], name)] = data
		}
	}
	repo["registry.json"] = read(t, s.Mount().Path(registryPath))
	return repo, cache
}

func under(dir string, files harness.Files) harness.Files {
	moved := harness.Files{}
	for name, data := range files {
		moved[path.Join(dir, name)] = data
	}
	return moved
}

func TestLegacyRepositoryRoundTrip(t *testing.T) {
	repo, cache := repository(t)
	s, root := harness.NewStore(t), t.TempDir()
	under("some/where", repo).Write(t, root)
	harness.Files{"some/README.md": nil, ".git/registry.json": nil}.Write(t, root)
	importPath(s, root+"/some/where/registry.json")
	equal(t, "held before the files come", features(s)[0].Held, false)
	result := importPath(s, root)
	equal(t, "counts", []neuron.Count{result.Features, result.Files, result.Entries}, []neuron.Count{{Found: 2}, {Found: 2, New: 2}, {Found: 3, New: 3}})
	equal(t, "ignored", result.Ignored, []string{"some/README.md"})
	equal(t, "held", features(s)[0].Held, true)

	maps.Copy(repo, under("cache", cache))
	repo.Check(t, s.Mount().Path("neuron"))
	exported := filepath.Join(t.TempDir(), "out")
	s.Run("neuron", "export", exported)
	repo.Check(t, exported)
	other := harness.NewStore(t)
	equal(t, "differing", importPath(other, exported).Differing, []string{})
	repo.Check(t, other.Mount().Path("neuron"))
}

func TestRemoveAndFilteredExport(t *testing.T) {
	repo, _ := repository(t)
	s := harness.NewStore(t)
	m := s.Mount()
	importPath(s, repo.Write(t, t.TempDir()))
	exported := filepath.Join(t.TempDir(), "out")
	s.Run("neuron", "export", exported, "-m", "org/bert-l")

	refused(t, s.Try("neuron", "rm", "-m", "org/be"), "whole model name")
	equal(t, "the exit code without a filter", s.Try("neuron", "rm", "-m", "").Code, 2)
	s.Run("neuron", "rm", "-m", "org/", "--dry-run")
	var removed neuron.Removed
	s.JSON(&removed, "neuron", "rm", "-m", "org/bert")
	equal(t, "removed", removed, neuron.Removed{Features: []string{version + "/nbert"}, Files: []string{version + "/bert/mbert/nbert"}, Entries: []string{module(0)}})
	s.Run("gc")
	s.Run("verify")
	readFiles(t, exported).Check(t, m.Path("neuron"))

	s.Run("neuron", "rm", "-v", version)
	harness.Files{"registry.json": []byte("{}")}.Check(t, m.Path("neuron"))
	s.Run("gc")
	equal(t, "packs after gc", len(readFiles(t, s.Dir+"/packs")), 0)
}

func TestRecordsAreKeptAsTheyAre(t *testing.T) {
	s, root := harness.NewStore(t), t.TempDir()
	records := versionDir + "/0_REGISTRY/"
	files := harness.Files{records + "0.0.25/inference/llama/org/tiny/0a.json": []byte(`{"b":  1}`), records + "0.4.5/digest/0b.json": []byte(`{"_model_id": "org/big"}`)}
	alias, target := records+"0.4.5/llama/org/big/0b.json", "/var/tmp/cache/"+records+"0.4.5/digest/0b.json"
	must(t, os.MkdirAll(filepath.Join(files.Write(t, root), path.Dir(alias)), 0o777))
	must(t, os.Symlink(target, filepath.Join(root, alias)))
	equal(t, "records", importPath(s, root).Records, neuron.Count{Found: 3, New: 3})

	var listed []neuron.Entry
	s.JSON(&listed, "neuron", "ls", "--cache")
	equal(t, "models", []string{listed[0].Model, listed[1].Model, listed[2].Model}, []string{"org/tiny", "org/big", "org/big"})
	exported := filepath.Join(t.TempDir(), "out")
	s.Run("neuron", "export", exported)
	for _, dir := range []string{s.Mount().Path("neuron/cache"), exported + "/cache"} {
		files.Check(t, dir)
		text, err := os.Readlink(filepath.Join(dir, alias))
		must(t, err)
		equal(t, "the link", text, target)
	}
}

func TestFirstCopyOfAnEntryStays(t *testing.T) {
	s := harness.NewStore(t)
	importPath(s, finished(module(1), "first").Write(t, t.TempDir()))
	equal(t, "differing", importPath(s, finished(module(1), "second").Write(t, t.TempDir())).Differing, []string{module(1)})
	finished(module(1), "first").Check(t, s.Mount().Path("neuron/cache"))
}

func TestDamagedEntryIsReportedAndHealed(t *testing.T) {
	s := harness.NewStore(t)
	files := finished(module(1), string(harness.Weights(1, 1<<20)))
	source := files.Write(t, t.TempDir())
	importPath(s, source)
	s.DropParity()
	packs := readFiles(t, s.Dir+"/packs")
	for _, data := range packs {
		data[len(data)/2] ^= 1
	}
	packs.Write(t, s.Dir+"/packs")
	result := s.Try("verify")
	equal(t, "verify names the entry", result.Code == 1 && strings.Contains(result.Stdout+result.Stderr, module(1)), true)
	m := s.Mount()
	_, err := os.ReadFile(m.Path("neuron/cache", module(1), "model.neff"))
	equal(t, "reading it gives EIO", errors.Is(err, syscall.EIO), true)
	importPath(s, source)
	files.Check(t, m.Path("neuron/cache"))
}

func TestImportSkipsDownloadMetadataAndNamesDifferingCopies(t *testing.T) {
	s, record := harness.NewStore(t), versionDir+"/0_REGISTRY/0.4.5/digest/0a.json"
	export := versionDir + "/MODULE_0123456789abcdef0123/graph.neff"
	files := harness.Files{export: []byte("real"), record: []byte("{}")}
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	files.Write(t, root+"/a")
	harness.Files{export + ".metadata": []byte("etag"), record + ".metadata": nil}.Write(t, root+"/a/.cache/huggingface/download")
	harness.Files{export: []byte("other"), record: []byte("[]")}.Write(t, root+"/b")
	result := importPath(s, root)
	files.Check(t, s.Mount().Path("neuron/cache"))
	equal(t, "notices", result.Notices, []string{
		"skipped " + root + "/a/.cache/huggingface: it holds the metadata of Git or of downloads",
		"skipped " + record + " in " + root + "/b/" + record + ": it differs from the copy in " + root + "/a/" + record,
		"skipped " + path.Dir(export) + " in " + root + "/b/" + path.Dir(export) + ": it differs from the copy in " + root + "/a/" + path.Dir(export),
	})
	equal(t, "left out and differing", len(result.LeftOut)+len(result.Differing), 0)
}

func TestImportFollowsALinkedVersion(t *testing.T) {
	root, target := t.TempDir(), finished(path.Base(module(1)), "neff").Write(t, t.TempDir())
	must(t, os.Symlink(target, root+"/"+versionDir))
	must(t, os.Symlink(".", target+"/"+versionDir))
	for _, from := range []string{root, root + "/" + versionDir} {
		result := importPath(harness.NewStore(t), from)
		equal(t, "entries", result.Entries, neuron.Count{Found: 1, New: 1})
		equal(t, "the loop is named as a link", len(result.Notices) == 1 && strings.Contains(result.Notices[0], "is a link"), true)
	}
}

func TestAddRefusesUnfinishedFilesAndNamesWhatItSkips(t *testing.T) {
	s := harness.NewStore(t)
	add := func(files harness.Files) harness.Result {
		return s.Try(addArgs(files.Write(t, t.TempDir()), "bert", "1")...)
	}
	whole := []byte(wholeNEFF())
	refused(t, add(harness.Files{"model.neff": whole, lockName: nil}), lockName)
	refused(t, add(harness.Files{"model.neff": whole[:2000]}), "cut short")
	refused(t, add(harness.Files{"unet/model.neuron": []byte("PK\x03\x04")}), "cut short")
	equal(t, "features", len(features(s)), 0)
	result := add(harness.Files{"model.neff": whole, ".git/HEAD": nil, ".cache/huggingface/download/a.neff": nil})
	equal(t, result.Stderr+" names both", result.Code == 0 && strings.Contains(result.Stderr, "/.git") && strings.Contains(result.Stderr, "/.cache/huggingface"), true)
}
