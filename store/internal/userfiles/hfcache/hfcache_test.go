package hfcache

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tensorfs/store/internal/testutil/modeltest"
)

func FuzzRepository(f *testing.F) {
	commit := strings.Repeat("a", 40)
	f.Add("org/name", []byte(commit+"\r\n"))
	f.Fuzz(func(t *testing.T, name string, ref []byte) {
		dir, ok := DirName(name)
		root := filepath.Join(t.TempDir(), dir)
		if !ok || os.Mkdir(root, 0o700) != nil {
			return
		}
		cache, err := Read(modeltest.Files{"refs/main": ref, "snapshots/" + commit + "/f": nil}.WriteTo(t, root), nil)
		if err != nil || len(cache.Repositories) != 1 || cache.Repositories[0].Name != name || len(cache.Repositories[0].Revisions) != 1 {
			t.Fatalf("%+v, %v", cache, err)
		}
	})
}

func TestOnlyTheClientsOwnFilesAreNotes(t *testing.T) {
	commit := strings.Repeat("a", 40)
	root := modeltest.Files{
		"snapshots/" + commit + "/f": nil, "refs/main": []byte(commit), ".no_exist/" + commit + "/g": nil, "blobs/1.lock": nil,
		"refs/diary": []byte("mine"), ".no_exist/diary": []byte("mine"), "blobs/diary.lock": []byte("mine"),
	}.WriteTo(t, filepath.Join(t.TempDir(), "models--m"))
	cache, err := Read(root, nil)
	if err != nil {
		t.Fatal(err)
	}
	notes := cache.Repositories[0].Notes
	if len(notes) != 3 || strings.Contains(strings.Join(notes, " "), "diary") || strings.Count(strings.Join(cache.Skipped, " "), "diary") != 2 || len(cache.Unlinked) != 1 {
		t.Errorf("notes: %q; skipped: %q", notes, cache.Skipped)
	}
}
