// Package storetest has what tests need to use a store through its public API.
package storetest

import (
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/testutil/modeltest"
)

// Must returns value, and panics on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantError ends the test unless err has all of phrases.
func WantError(t testing.TB, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("want an error with %q, got: %v", phrase, err)
		}
	}
}

// OpenStore returns a new store that closes with the test.
func OpenStore(t testing.TB) *store.Store {
	s := Must(store.Open(t.TempDir() + "/store"))
	t.Cleanup(func() { Check(t, s.Close()) })
	return s
}

// Add writes files to a directory and adds that.
func Add(t testing.TB, s *store.Store, name string, files modeltest.Files) store.Added {
	t.Helper()
	added, err := s.Add(t.Context(), files.Write(t), store.AddOptions{Name: name})
	Check(t, err)
	return added
}

// Model returns the files of a model with the given tensors.
func Model(tensors ...modeltest.Tensor) modeltest.Files {
	return modeltest.Files{"model.safetensors": modeltest.Safetensors(tensors...)}
}

// TreeOf returns the tree that ref means.
func TreeOf(s *store.Store, ref string) *store.Tree {
	return Must(s.Tree(Must(s.Resolve(ref)).Layout))
}

// ReadAll reads a file and closes it.
func ReadAll(file *store.File) ([]byte, error) {
	defer file.Close()
	return io.ReadAll(io.NewSectionReader(file, 0, file.Size()))
}

// WantFiles ends the test unless ref has exactly these files.
func WantFiles(t testing.TB, s *store.Store, ref string, want modeltest.Files) {
	t.Helper()
	tree, got := TreeOf(s, ref), modeltest.Files{}
	for _, entry := range tree.Entries() {
		if entry.Mode.IsRegular() {
			got[entry.Path] = Must(ReadAll(Must(tree.Open(entry.Path))))
		}
	}
	if !maps.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("%s differs: it has %q, and should have %q", ref, slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

// Names lists a store's names.
func Names(s *store.Store) (names []string) {
	for model, err := range s.Models("") {
		names = append(names, Must(model, err).Name)
	}
	return names
}

// WantSound ends the test if Verify finds damage.
func WantSound(t testing.TB, s *store.Store) {
	t.Helper()
	if result := Must(s.Verify(t.Context(), store.VerifyOptions{})); len(result.Damage) > 0 {
		t.Fatalf("damage: %+v", result.Damage)
	}
}

// Text returns the files of a model that is one small file.
func Text(content string) modeltest.Files { return modeltest.Files{"f": []byte(content)} }
