package upstream

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/storage/object"
)

// Access says whom the upstream gives a model. The values are part of the store format.
type Access string

// The kinds of access.
const (
	Public  Access = ""
	Gated   Access = "gated"
	Private Access = "private"
)

// Commit is what the upstream says of one commit of a model. It does not change once it is made. Its JSON is part of the store format.
type Commit struct {
	Name   string `json:"-"`
	ID     string `json:"-"`
	Access Access `json:"-"`
	// IsRecalled is set if Access is the store's, and not the upstream's word.
	IsRecalled bool `json:"-"`
	// Info is the upstream's description, without its list of files.
	Info map[string]json.RawMessage `json:"info"`
	// Entries are sorted by path.
	Entries []Entry `json:"entries"`
}

// Entry is a line of a listing, in the Hub's words.
type Entry struct {
	Type string `json:"type"`
	Path string `json:"path"`
	Size int64  `json:"size"`
	// OID is git's SHA-1 at the Hub, and the BLAKE3 at a `serve`.
	OID string `json:"oid"`
	LFS *LFS   `json:"lfs,omitempty"`
}

// The types of entries.
const (
	File      = "file"
	Directory = "directory"
)

// LFS is where a listing has a file's SHA-256.
type LFS struct {
	SHA256 string `json:"oid"`
	Size   int64  `json:"size"`
	// PointerSize is the size of what git would hold in the file's place.
	PointerSize int `json:"pointerSize"`
}

// Find returns the file or directory at path.
func (c *Commit) Find(path string) (_ Entry, found bool) {
	i, found := slices.BinarySearchFunc(c.Entries, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
	if !found {
		return Entry{}, false
	}
	return c.Entries[i], true
}

var (
	nameForm   = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)
	commitForm = regexp.MustCompile(`^[0-9a-f]{40}$`)
)

// CheckName reports why no upstream can have a model of that name, or nil.
func CheckName(name string) error {
	if !nameForm.MatchString(name) {
		return fmt.Errorf("%+.200q is not the name of a model at a Hub, such as org/name", name)
	}
	return nil
}

// CheckRevision reports why text cannot be a branch, a tag or a commit, or nil.
func CheckRevision(text string) error {
	const longest = 255
	if len(text) > longest || !object.ValidPath(text) || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == '\ufffd' }) {
		return fmt.Errorf("%+.200q is not a branch, a tag or a commit", text)
	}
	return nil
}

// IsRef reports whether a revision that led to the commit is a branch or a tag, and not its digits.
func (c *Commit) IsRef(revision string) bool {
	const shortest = 5
	return len(revision) < shortest || !strings.HasPrefix(c.ID, strings.ToLower(revision))
}

// asTree sorts a listing, and adds the directories that it leaves out. It refuses one that no tree could have.
func asTree(listed []Entry) ([]Entry, error) {
	const largest = 1 << 44
	entries := map[string]Entry{}
	for _, entry := range listed {
		_, isTwice := entries[entry.Path]
		if isTwice || !object.ValidPath(entry.Path) || entry.Size < 0 || entry.Size > largest || entry.Type != File && entry.Type != Directory {
			return nil, malformed("lists %+.200q, which a model cannot have", entry.Path)
		} else if entry.Type == File && entry.Algorithm() == "" {
			return nil, malformed("lists no hash for %+.200q", entry.Path)
		}
		entries[entry.Path] = entry
	}
	for _, entry := range listed {
		for dir := path.Dir(entry.Path); dir != "."; dir = path.Dir(dir) {
			if above, found := entries[dir]; !found {
				entries[dir] = Entry{Type: Directory, Path: dir}
			} else if above.Type == File {
				return nil, malformed("lists %+.200q as a file and as a directory", dir)
			}
		}
	}
	return slices.SortedFunc(maps.Values(entries), func(a, b Entry) int { return strings.Compare(a.Path, b.Path) }), nil
}

// DecodeCommit reads the JSON of a Commit, which may have come from another store.
func DecodeCommit(name, id string, text []byte) (_ *Commit, err error) {
	commit := &Commit{Name: name, ID: id}
	if err := json.Unmarshal(text, commit); err != nil {
		return nil, err
	}
	commit.Entries, err = asTree(commit.Entries)
	return commit, err
}
