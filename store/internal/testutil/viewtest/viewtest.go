// Package viewtest has what tests need to look at a store through its virtual tree.
package viewtest

import (
	"bytes"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/view"
)

// NewFS returns the tree of a new store.
func NewFS(t *testing.T) *view.FS {
	t.Helper()
	s, err := store.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return view.New(s)
}

// Add stores dir under name.
func Add(t *testing.T, tree *view.FS, name, dir string) store.Version {
	t.Helper()
	added, err := tree.Store().Add(t.Context(), dir, store.AddOptions{Name: name})
	if err != nil {
		t.Fatal(err)
	}
	return added.Version
}

// FilesUnder reads every file below dir.
func FilesUnder(t *testing.T, tree fs.FS, dir string) modeltest.Files {
	t.Helper()
	files := modeltest.Files{}
	if err := fs.WalkDir(tree, dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[strings.TrimPrefix(name, dir+"/")], err = fs.ReadFile(tree, name)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return files
}

// WantFiles stops the test unless got is want.
func WantFiles(t *testing.T, got, want modeltest.Files) {
	t.Helper()
	if !maps.EqualFunc(got, want, bytes.Equal) {
		t.Fatalf("the files differ: got %q, want %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}
