package hubcache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	// ManifestSuffix ends the name of the file that lists the links to a shared blob.
	ManifestSuffix = ".refs"

	sharedMarker = ".huggingface-shared-blobs"
)

var manifestName = regexp.MustCompile(`^[0-9a-f]{64}\.refs$`)

// isBlobNote reports whether a file among blobs is the client's bookkeeping.
func isBlobNote(entry fs.DirEntry) bool {
	name := entry.Name()
	if filepath.Ext(name) == ".lock" {
		info, err := entry.Info()
		return err == nil && info.Size() == 0
	}
	return name == sharedMarker || name == ".DS_Store" || manifestName.MatchString(name)
}

var commitText = regexp.MustCompile(`^\x{feff}?\s*[0-9a-f]{40}\s*$`)

// passOver takes the files at or under one of the client's own names for its
// notes. It skips those that are not of the client's making, so that nobody deletes them.
func (c *Cache) passOver(root string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case errors.Is(err, fs.ErrNotExist), err == nil && entry.IsDir():
		case err == nil && isNote(root, path, entry):
			c.notes = append(c.notes, path)
		default:
			c.skip(path, "lies among the cache's own notes, but is none of them")
		}
		return nil
	})
}

func isNote(root, path string, entry fs.DirEntry) bool {
	const largestRef = 64
	info, err := entry.Info()
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	if info.Size() == 0 || entry.Name() == ".DS_Store" {
		return true
	}
	switch filepath.Base(root) {
	case "refs":
		if info.Size() > largestRef {
			return false
		}
		text, _ := os.ReadFile(path)
		return commitText.Match(text)
	case "trees":
		commit, isJSON := strings.CutSuffix(entry.Name(), ".json")
		return isJSON && commitText.MatchString(commit)
	case ".locks":
		return filepath.Ext(path) == ".lock"
	case ".no_exist":
		return false
	}
	return path == root
}

// WasOne reports whether path is a cache, or what is left of one when its models
// have gone. A second move must not take the rest for a model.
func WasOne(path string) bool {
	path, err := filepath.Abs(path)
	return err == nil && (Is(path) || isEmptiedRepository(path) || isEmptied(path) || isEmptied(filepath.Join(path, "hub")))
}

func isEmptied(path string) bool {
	if _, err := os.Lstat(filepath.Join(path, "blobs", sharedMarker)); err == nil {
		return true
	}
	entries, _ := os.ReadDir(path)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		full := filepath.Join(path, e.Name())
		_, err := os.Stat(filepath.Join(full, "snapshots"))
		return e.Name() == ".locks" || isEmptiedRepository(full) || err == nil && strings.Contains(e.Name(), "s--")
	})
}

// isEmptiedRepository tells a repository without snapshots from a model that only has such a name.
func isEmptiedRepository(path string) bool {
	entries, err := os.ReadDir(path)
	return err == nil && strings.HasPrefix(filepath.Base(path), modelPrefix) && !slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return e.Name() != "blobs" && e.Name() != "refs" && !slices.Contains(bookkeeping, e.Name())
	})
}

// Shells returns the directories of a cache that are left of repositories without snapshots.
func Shells(path string) []string {
	var shells []string
	for _, dir := range []string{path, filepath.Join(path, "hub")} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if full := filepath.Join(dir, entry.Name()); entry.IsDir() && isEmptiedRepository(full) {
				shells = append(shells, full)
			}
		}
	}
	if isEmptiedRepository(path) {
		shells = append(shells, path)
	}
	return shells
}
