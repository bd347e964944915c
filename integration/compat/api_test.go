// Package compat tests that what worked with a release still works: the Go names
// that it documented, its commands, and the stores and remotes that it wrote.
package compat

import (
	"context"
	"io/fs"
	"testing"

	"tensorfs/integration/internal/harness"
	"tensorfs/store"
	"tensorfs/store/remote"
	"tensorfs/store/view"
)

func TestMain(m *testing.M) { harness.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func forEachRelease(t *testing.T, test func(t *testing.T, commit string)) {
	for _, commit := range harness.Releases {
		t.Run(commit, func(t *testing.T) { test(t, commit) })
	}
}

// This uses the Go names that the releases' docs and examples show. It only has to compile.
var _ = func(ctx context.Context) (name string, files int, shown fs.FS, err error) {
	var _ store.Remote = (*remote.Bucket)(nil)
	s, err := store.Open("dir")
	if err != nil {
		return "", 0, nil, err
	}
	defer s.Close()
	added, err := s.Add(ctx, "path", store.AddOptions{Name: "org/tiny"})
	return added.Name, added.Files, view.New(s), err
}
