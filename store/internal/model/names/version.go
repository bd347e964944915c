package names

import (
	"path/filepath"
	"slices"
	"strings"
	"time"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/walk"
)

// Version is one state of a name.
type Version struct {
	Name     string    `json:"name"`
	Snapshot object.ID `json:"id"`
	Layout   object.ID `json:"layout"`
	Time     time.Time `json:"time"`
	// Size is that of all files together.
	Size    int64 `json:"bytes"`
	Files   int   `json:"files"`
	Tensors int   `json:"tensors"`
	// Source is the path that it was added from.
	Source string `json:"source,omitempty"`
	// Commit is the Hugging Face revision that it came from, if known.
	Commit string `json:"commit,omitempty"`
	// Refs are the upstream branches and tags that named Commit.
	Refs []string `json:"refs,omitempty"`
	// HFTree is huggingface_hub's list of the files of Commit, if the version has only some of them.
	HFTree string `json:"-"`
	// Folder is the path of the adopted folder in which its files lie. It is empty for a version that was added.
	Folder string `json:"folder,omitempty"`
}

// Ref returns NAME@ID, or the ID of a version that has no name.
func (v Version) Ref() string {
	return strings.TrimPrefix(v.Name+"@"+v.Snapshot.Short(), "@")
}

// NewVersion describes a recorded version of name, which may be empty.
func NewVersion(name string, v journal.Version) Version {
	return Version{name, v.Snapshot, v.Layout, time.Unix(v.Time, 0), v.Size, v.Files, v.Tensors, v.Source, v.Commit, v.Refs, v.HFTree, ""}
}

// Versions describes all of a history, oldest first.
func Versions(h tables.History) (versions []Version) {
	for _, version := range h.Versions {
		versions = append(versions, NewVersion(h.Name, version))
	}
	return versions
}

// PublicOf returns what every user could read of a version when it was last added
// to the store r under its name, or can read of it in its folder.
func PublicOf(r *repo.Repo, v Version) (journal.Public, error) {
	if v.Name == "" || v.Folder != "" && !walk.IsOpenDir(filepath.Dir(v.Source)) {
		return nil, nil
	}
	h, err := Shown(r).History(v.Name)
	if h.Latest(v.Snapshot).Layout != v.Layout && v.Folder != "" {
		return nil, err // the name has become another model's
	}
	return h.Public[v.Snapshot], err
}

// OfCommit returns the newest version in a history that came from an upstream commit.
func OfCommit(h tables.History, commit string) (_ journal.Version, found bool) {
	for _, version := range slices.Backward(h.Versions) {
		if version.Commit == commit {
			return version, true
		}
	}
	return journal.Version{}, false
}
