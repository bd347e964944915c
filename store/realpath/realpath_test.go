package realpath

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestRealPaths(t *testing.T) {
	top, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(top)
	if err := errors.Join(os.MkdirAll("a/b", 0o700), os.Symlink("a/b", "link"), os.Symlink(top+"/link", "a/absolute"),
		os.Symlink("link/gone", "dangling"), os.Symlink("loop", "loop")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name, want string
		exists     bool
	}{
		{".", "", true},
		{"link/", "/a/b", true},
		{"link/..", "/a", true},
		{top + "/a/absolute", "/a/b", true},
		{"link/new/end", "/a/b/new/end", false},
		{"dangling", "/a/b/gone", false},
		{"dangling/end", "/a/b/gone/end", false},
	} {
		if got, err := Of(c.name); got != top+c.want || err != nil {
			t.Errorf("Of(%q) = %q, %v; want %q", c.name, got, err, top+c.want)
		}
		if got, err := Existing(c.name); (err == nil) != c.exists || c.exists && got != top+c.want {
			t.Errorf("Existing(%q) = %q, %v", c.name, got, err)
		}
	}
	if got, err := Of("loop"); err == nil || Key("loop") != "loop" {
		t.Errorf("a loop of links gives %q, %v, and the key %q", got, err, Key("loop"))
	}
}
