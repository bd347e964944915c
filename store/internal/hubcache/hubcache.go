// Package hubcache reads the layout of a Hugging Face cache.
package hubcache

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

const modelPrefix = "models--"

// Cache is what a cache holds.
type Cache struct {
	Repositories []Repository
	// Skipped names everything else that could matter to its owner.
	Skipped []string

	// linked has the real path of each file of a revision.
	linked map[string]bool
	// notes collects the Notes of the repository that is being read.
	notes []string
}

// Repository is one model.
type Repository struct {
	Name, Dir string
	// Revisions are oldest first, except that the one of refs/main is last.
	Revisions []Revision
	// Notes are the files that the client makes again by itself, refs included.
	// A move deletes them with the last revision, without having stored them.
	Notes []string
}

// Revision is a directory of one commit's files.
type Revision struct {
	Commit, Dir string
	Refs        []string

	fetched time.Time
}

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

var revisionDir = regexp.MustCompile(`/models--[^/]+/snapshots/([0-9a-f]{40})$`)

// CommitOf returns the commit of a revision's absolute path, or "" for any other.
func CommitOf(path string) string {
	if match := revisionDir.FindStringSubmatch(path); match != nil {
		return match[1]
	}
	return ""
}

func isRepository(path string) bool {
	info, err := os.Stat(filepath.Join(path, "snapshots"))
	return strings.HasPrefix(filepath.Base(path), modelPrefix) && err == nil && info.IsDir()
}

func holdsRepositories(path string) bool {
	entries, _ := os.ReadDir(path)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return strings.HasPrefix(e.Name(), modelPrefix) && isRepository(filepath.Join(path, e.Name()))
	})
}

// Is reports whether Read finds a repository at path.
func Is(path string) bool {
	path, err := filepath.Abs(path)
	return err == nil && (isRepository(path) || holdsRepositories(path) || holdsRepositories(filepath.Join(path, "hub")))
}

// Read lists a cache, the directory that has one as "hub", or one repository.
func Read(path string) (cache Cache, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return cache, err
	}
	if cache.linked = map[string]bool{}; isRepository(path) {
		err = cache.readRepository(path)
	} else if isEmptiedRepository(path) {
		cache.skip(path, "has no snapshots")
	} else {
		err = cache.readDir(path, true)
	}
	return cache, err
}

// bookkeeping is what the client makes again by itself.
var bookkeeping = []string{".locks", "version.txt", "version_diffusers_cache.txt", "CACHEDIR.TAG", ".DS_Store", ".no_exist", "trees"}

func (c *Cache) readDir(path string, top bool) error {
	entries, err := os.ReadDir(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch full := filepath.Join(path, entry.Name()); {
		case slices.Contains(bookkeeping, entry.Name()):
			c.passOver(full)
		case entry.Name() == "blobs": // it is judged last, as repositories' own blobs link into it
		case top && entry.Name() == "hub":
			err = c.readDir(full, false)
		case isRepository(full):
			err = c.readRepository(full)
		case strings.HasPrefix(entry.Name(), modelPrefix):
			c.skip(full, "has no snapshots")
		default:
			c.skip(full, "is not a model repository")
		}
		if err != nil {
			return err
		}
	}
	return c.noteBlobs(filepath.Join(path, "blobs"))
}

func (c *Cache) skip(path, why string) { c.Skipped = append(c.Skipped, path+" "+why) }

func (c *Cache) readRepository(path string) error {
	refs, err := readRefs(filepath.Join(path, "refs"))
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Join(path, "snapshots"))
	if err != nil {
		return err
	}
	c.notes = nil
	c.passOver(filepath.Join(path, "refs"))
	var revisions []Revision
	for _, entry := range entries {
		dir := filepath.Join(path, "snapshots", entry.Name())
		info, err := os.Stat(dir)
		if err == nil && info.IsDir() && CommitOf(dir) != "" {
			revisions = append(revisions, Revision{entry.Name(), dir, refs[entry.Name()], info.ModTime()})
		} else if slices.Contains(bookkeeping, entry.Name()) {
			c.passOver(dir)
		} else {
			c.skip(dir, "is not the directory of a commit")
		}
	}
	slices.SortStableFunc(revisions, func(a, b Revision) int { return a.fetched.Compare(b.fetched) })
	if i := slices.IndexFunc(revisions, func(r Revision) bool { return slices.Contains(r.Refs, "main") }); i >= 0 {
		revisions = slices.Concat(revisions[:i], revisions[i+1:], revisions[i:i+1])
	}
	name, _ := NameOf(filepath.Base(path))
	err = c.noteLeftovers(path)
	c.Repositories = append(c.Repositories, Repository{Name: name, Dir: path, Revisions: revisions, Notes: c.notes})
	return err
}

// readRefs returns the names of each commit.
func readRefs(dir string) (map[string][]string, error) {
	refs, files := map[string][]string{}, os.DirFS(dir)
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := fs.ReadFile(files, name)
		commit := strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
		refs[commit] = append(refs[commit], name)
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return refs, err
}

// noteLeftovers lists what a repository holds outside its revisions.
func (c *Cache) noteLeftovers(path string) error {
	if err := filepath.WalkDir(filepath.Join(path, "snapshots"), func(file string, _ fs.DirEntry, err error) error {
		if target, err := filepath.EvalSymlinks(file); err == nil {
			c.linked[target] = true
		}
		return err
	}); err != nil {
		return err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if slices.Contains(bookkeeping, entry.Name()) {
			c.passOver(filepath.Join(path, entry.Name()))
		} else if !slices.Contains([]string{"blobs", "refs", "snapshots"}, entry.Name()) {
			c.skip(filepath.Join(path, entry.Name()), "belongs to no revision")
		}
	}
	return cmp.Or(err, c.noteBlobs(filepath.Join(path, "blobs")))
}

func (c *Cache) noteBlobs(dir string) error {
	err := filepath.WalkDir(dir, func(blob string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if isBlobNote(entry) {
			c.notes = append(c.notes, blob)
			return nil
		}
		if target, _ := filepath.EvalSymlinks(blob); strings.HasSuffix(blob, ".incomplete") {
			c.skip(blob, "is an unfinished download")
		} else if !c.linked[target] {
			c.skip(blob, "belongs to no revision")
		}
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
