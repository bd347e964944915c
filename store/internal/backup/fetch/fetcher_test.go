package fetch

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/disk"
)

func TestABackupThatAnotherProcessHasJustSetUpIsRead(t *testing.T) {
	store, place, name := &disk.Disk{Root: t.TempDir()}, t.TempDir(), pack.Name{1}
	path := filepath.Join(place, link.Top, name.Path())
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("weights"), 0o600)); err != nil {
		t.Fatal(err)
	}
	f := New(store, nil)
	defer f.Close()
	if f.Evicts() {
		t.Fatal("an empty store evicts")
	}
	if err := (link.Settings{URL: "file://" + place}).Write(store); err != nil {
		t.Fatal(err)
	}
	got := make([]byte, 7)
	if _, err := f.ReaderOf(name, false).ReadAt(got, 0); err != nil || string(got) != "weights" {
		t.Fatalf("read %q, %v", got, err)
	}
}
