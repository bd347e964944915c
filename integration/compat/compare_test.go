package compat

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/zeebo/blake3"
)

// tree describes everything under a directory, by relative path.
type tree map[string]string

func readTree(t *testing.T, dir string) tree {
	t.Helper()
	found := tree{}
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil && path != dir {
			found[path[len(dir)+1:]] = describe(t, path)
		}
		return err
	}))
	return found
}

// describe returns all that a store keeps of a file, directory or link.
func describe(t *testing.T, path string) string {
	t.Helper()
	info, err := os.Lstat(path)
	must(t, err)
	if info.IsDir() {
		return "a directory"
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(path)
		must(t, err)
		return "a link to " + target
	}
	data, err := os.ReadFile(path)
	must(t, err)
	return fmt.Sprintf("%d bytes with hash %x, executable: %t", info.Size(), blake3.Sum256(data), info.Mode()&0o100 != 0)
}

func (all tree) under(dir string) tree {
	part := tree{}
	for path, description := range all {
		if rest, ok := strings.CutPrefix(path, dir+"/"); ok {
			part[rest] = description
		}
	}
	return part
}

// includes expects all of want in got, which may have more.
func includes(t *testing.T, what string, got, want tree) {
	t.Helper()
	for _, path := range slices.Sorted(maps.Keys(want)) {
		if description, ok := got[path]; !ok {
			t.Errorf("%s: %q is missing", what, path)
		} else if description != want[path] {
			t.Errorf("%s: %q is %s, want %s", what, path, description, want[path])
		}
	}
}

func equals(t *testing.T, what string, got, want tree) {
	t.Helper()
	includes(t, what, got, want)
	for path := range got {
		if _, ok := want[path]; !ok {
			t.Errorf("%s: %q should not be there", what, path)
		}
	}
}

// includesJSON expects the values of want in got, whose objects may have more keys.
func includesJSON(t *testing.T, what string, got, want any) {
	t.Helper()
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for key := range want {
			if value, ok := object[key]; ok {
				includesJSON(t, what+"."+key, value, want[key])
			} else {
				t.Errorf("%s has lost the key %q", what, key)
			}
		}
	case []any:
		array, ok := got.([]any)
		if !ok || len(array) != len(want) {
			t.Errorf("%s is %.500s, want %.500s", what, jsonText(got), jsonText(want))
			return
		}
		for i := range want {
			includesJSON(t, fmt.Sprintf("%s[%d]", what, i), array[i], want[i])
		}
	default:
		if jsonText(got) != jsonText(want) {
			t.Errorf("%s is %.500s, want %s", what, jsonText(got), jsonText(want))
		}
	}
}
