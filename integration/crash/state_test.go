// Package crash_test kills the real binary, and fills real file systems under it.
package crash_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/store"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// original is a model as it was before it was added.
type original struct {
	dir   string
	files harness.Files
}

func newOriginal(t *testing.T, tensors map[string][]byte) original {
	files := harness.Files{"model.safetensors": harness.Safetensors(tensors), "config.json": []byte("{}")}
	return original{files.Write(t, t.TempDir()), files}
}

// histories holds each name's versions, as indexes into the originals.
type histories map[string][]int

func (h histories) with(name string, version int) histories {
	after := maps.Clone(h)
	if versions := h[name]; len(versions) == 0 || versions[len(versions)-1] != version {
		after[name] = append(slices.Clone(versions), version)
	}
	return after
}

func (h histories) without(names ...string) histories {
	after := maps.Clone(h)
	for _, name := range names {
		delete(after, name)
	}
	return after
}

func (h histories) equal(other histories) bool { return maps.EqualFunc(h, other, slices.Equal) }

// read verifies the store, and compares every version of every name with the originals.
func read(t *testing.T, dir string, originals []original) histories {
	t.Helper()
	s, err := store.Open(dir)
	must(t, err)
	defer s.Close()
	verify(t, s)
	return readModels(t, s, originals)
}

func verify(t *testing.T, s *store.Store) {
	t.Helper()
	verified, err := s.Verify(t.Context(), store.VerifyOptions{})
	if must(t, err); len(verified.Damage) > 0 {
		t.Fatalf("verify finds %+v", verified.Damage)
	}
}

func readModels(t *testing.T, s *store.Store, originals []original) histories {
	t.Helper()
	found, known := histories{}, map[store.ID]int{}
	for model, err := range s.Models("") {
		if must(t, err); model.Current().Folder != "" {
			continue // it follows its folder's files, which are checked there
		}
		for _, version := range model.Versions {
			if _, ok := known[version.Layout]; !ok {
				files := readVersion(t, s, version)
				known[version.Layout] = slices.IndexFunc(originals, func(o original) bool { return maps.EqualFunc(o.files, files, slices.Equal) })
			}
			found[model.Name] = append(found[model.Name], known[version.Layout])
		}
	}
	return found
}

func readVersion(t *testing.T, s *store.Store, version store.Version) harness.Files {
	t.Helper()
	tree, err := s.Tree(version.Layout)
	must(t, err)
	files := harness.Files{}
	for _, entry := range tree.Entries() {
		file, err := tree.Open(entry.Path)
		must(t, err)
		files[entry.Path] = make([]byte, entry.Size)
		_, err = file.ReadAt(files[entry.Path], 0)
		must(t, errors.Join(err, file.Close()))
	}
	return files
}
