// Package hfcache reads the layout of a Hugging Face cache, as every version
// of huggingface_hub since 0.8 resolves it offline.
package hfcache

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"tensorfs/store/internal/userfiles/walk"
)

// Cache is what a cache holds.
type Cache struct {
	Repositories []Repository
	// Unlinked are the blobs that no revision links to. In a cache that was
	// copied with its links followed, each is a copy of a revision's file.
	Unlinked []UnlinkedBlob
	// Skipped names everything else that its owner could miss, each with a cure.
	Skipped []string
	// Notices name what was passed over and is no loss.
	Notices []string
	// Excluded are the directories of the repositories and revisions that a pattern has left out.
	Excluded []string
}

// reader reads one cache.
type reader struct {
	Cache
	root    string
	exclude walk.Patterns
	// linked has the real path of each file of a revision.
	linked map[string]bool
	// blobDirs are read last, as a revision may link into any of them.
	blobDirs []string
}

// Read lists a cache, the directory that has one as "hub", or one repository.
// What a pattern of exclude matches is no repository, revision or unlinked blob, and is never Skipped.
func Read(path string, exclude []string) (Cache, error) { return ReadPart(path, path, exclude) }

// ReadPart is Read for one directory of the cache at root, from which the patterns count.
func ReadPart(root, path string, exclude []string) (_ Cache, err error) {
	r := &reader{linked: map[string]bool{}}
	if r.exclude, err = walk.ParsePatterns(exclude); err != nil {
		return Cache{}, err
	}
	if r.root, err = filepath.Abs(root); err != nil {
		return Cache{}, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return Cache{}, err
	}
	if isRepository(path) || isEmptiedRepository(path) {
		r.readRepository(path)
	} else if err := r.readDir(path); err != nil {
		return Cache{}, err
	}
	for _, dir := range r.blobDirs {
		r.readBlobs(dir)
	}
	return r.Cache, nil
}

const storeApart = "to keep it, add it by itself under a name; then delete it, or pass it over with --exclude"

// skip reports what the store will not hold, unless the user has excluded it.
func (r *reader) skip(path, cause, cure string) {
	if !r.passesOver(path) {
		r.Skipped = append(r.Skipped, path+" "+cause+": "+cure)
	}
}

func (r *reader) skipUnreadable(path string, err error) {
	r.skip(path, "cannot be read ("+err.Error()+")", "make it readable, or pass it over with --exclude")
}

// passesOver reports whether path, or a directory above it, is excluded. It notes that.
func (r *reader) passesOver(path string) bool {
	inside, _ := filepath.Rel(r.root, path)
	for ; filepath.IsLocal(inside) && inside != "."; inside = filepath.Dir(inside) {
		if r.exclude.Match(inside) {
			r.Notices = append(r.Notices, path+" is excluded, and is not stored")
			return true
		}
	}
	return false
}

func (r *reader) readDir(dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	isHome := dir == r.root && isDir(filepath.Join(dir, "hub"))
	for _, entry := range entries {
		switch name, full := entry.Name(), filepath.Join(dir, entry.Name()); {
		case isHome && name == "hub":
			if err := r.readDir(full); err != nil {
				return err
			}
		case isHome && isHomeLitter(full):
		case name == "blobs" && isDir(full):
			r.blobDirs = append(r.blobDirs, full)
		case isRepository(full), isEmptiedRepository(full):
			r.readRepository(full)
		default:
			cause, cure := describeOther(full)
			r.checkOther(full, cause, cure)
		}
	}
	return nil
}

// flatFile is the name of a download in the layout before 0.8: the hashes of its URL and its ETag.
var flatFile = regexp.MustCompile(`^[0-9a-f]{64}(\.[0-9a-f]{64})?(\.h5)?$`)

// describeOther says what something beside the model repositories is, and what to do about it.
func describeOther(path string) (cause, cure string) {
	switch name := filepath.Base(path); {
	case name == "token" || name == "stored_tokens":
		return "holds a login, which is never stored", "name the hub directory beside it instead, or pass it over with --exclude"
	case holdsRepositories(path):
		return "is another cache", "add it by itself; then delete it, or pass it over with --exclude"
	case strings.HasPrefix(name, modelPrefix):
		return "has no snapshots", storeApart
	case flatFile.MatchString(name):
		var about struct{ URL string }
		if text, _ := readSmall(path + ".json"); json.Unmarshal([]byte(text), &about) == nil && about.URL != "" {
			return "is a download of " + about.URL + " in the old flat layout, which names no commit", storeApart
		}
	}
	return "is not a model repository", storeApart
}
