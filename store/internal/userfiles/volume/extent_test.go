package volume

import (
	"errors"
	"os"
	"testing"
)

func TestOverlapGoesByIdentity(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(
		os.MkdirAll("home/store/tmp", 0o700), os.MkdirAll("disk/packs", 0o700), os.Mkdir("backup", 0o700), os.Mkdir("apart", 0o700),
		os.WriteFile("disk/packs/1", nil, 0o600), os.Symlink("../../disk/packs", "home/store/packs"), os.Link("disk/packs/1", "backup/1"),
		os.WriteFile("home/store/tmp/leaves", nil, 0o600), os.Symlink("../home/store", "apart/link"),
	); err != nil {
		t.Fatal(err)
	}
	extent, err := ExtentOf("home/store")
	if err := errors.Join(err, os.Rename("home/store/tmp/leaves", "apart/left"), os.WriteFile("disk/packs/new", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	for path, apart := range map[string]bool{
		"home": false, "home/store": false, "home/store/tmp": false, "disk": false, "disk/packs/new": false, "backup": false, "apart": true,
	} {
		if err := extent.CheckApart(t.Context(), path); (err == nil) != apart {
			t.Errorf("%s: %v", path, err)
		}
	}
}
