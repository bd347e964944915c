package hfcache

import (
	"encoding/hex"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/zeebo/blake3"
)

const modelPrefix = "models--"

// KeptRef marks a version that stayed current when main moved on to a mere part of the model.
const KeptRef = "tensorfs/kept"

// DirName returns the directory of a repository. It is not ok for a name that cannot be told from it.
func DirName(name string) (dir string, ok bool) {
	dir = modelPrefix + strings.ReplaceAll(name, "/", "--")
	back, _ := NameOf(dir)
	return dir, back == name && len(dir) <= 255
}

// NameOf reverses DirName.
func NameOf(dir string) (name string, ok bool) {
	name, ok = strings.CutPrefix(dir, modelPrefix)
	return strings.ReplaceAll(name, "--", "/"), ok
}

var (
	revisionDir = regexp.MustCompile(`/models--[^/]+/snapshots/([0-9a-f]{40})$`)
	hashName    = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// CommitOf returns the commit of a revision's absolute path, or "" for any other.
func CommitOf(path string) string {
	if match := revisionDir.FindStringSubmatch(path); match != nil {
		return match[1]
	}
	return ""
}

// commitFor returns the commit of a directory in snapshots/. The client takes any
// name there, but stores and remotes keep 40 hex digits, so other names are hashed.
func commitFor(name string) string {
	const digits = 40
	if len(name) == digits && hashName.MatchString(name) {
		return name
	}
	sum := blake3.Sum256([]byte("snapshots/" + name))
	return hex.EncodeToString(sum[:])[:digits]
}

// SnapshotName returns what the directory of a revision was called. A name that is no commit is among its refs.
func SnapshotName(commit string, refs []string) string {
	for _, ref := range refs {
		if commitFor(ref) == commit {
			return ref
		}
	}
	return commit
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isRepository(path string) bool {
	return strings.HasPrefix(filepath.Base(path), modelPrefix) && isDir(filepath.Join(path, "snapshots"))
}

func holdsRepositories(path string) bool {
	entries, _ := os.ReadDir(path)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return isRepository(filepath.Join(path, e.Name())) })
}

// Is reports whether Read finds a repository at path.
func Is(path string) bool {
	path, err := filepath.Abs(path)
	return err == nil && (isRepository(path) || holdsRepositories(path) || holdsRepositories(filepath.Join(path, "hub")))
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
		return e.Name() != "blobs" && !slices.Contains(noteDirs, e.Name()) && !desktopFile.MatchString(e.Name())
	})
}

// EmptyRepositories returns the directories of a cache that are left of repositories without snapshots.
func EmptyRepositories(path string) []string {
	var empty []string
	for _, dir := range []string{path, filepath.Join(path, "hub")} {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if full := filepath.Join(dir, entry.Name()); entry.IsDir() && isEmptiedRepository(full) {
				empty = append(empty, full)
			}
		}
	}
	if isEmptiedRepository(path) {
		empty = append(empty, path)
	}
	return empty
}
