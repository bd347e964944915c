//go:build linux

package adopt

import (
	"cmp"
	"os"
	"strings"

	"tensorfs/fusefs/mounttable"
	"tensorfs/store/internal/storage/repo"
)

// Source names the folder and its store, so that the kernel's table tells of both even if the mount is dead.
func (f *Folder) Source() string {
	id := f.id
	if strings.HasPrefix(id, "/") {
		id = ""
	}
	return mounttable.FolderSource(id, f.repo.Dir())
}

// mount is a folder's line in the kernel's table.
type mount struct {
	// folder is an ID, which in format 2 is the path.
	folder, store string
	owner         int
}

// listMounts returns the folders' mounts by their paths, without binds of a part of one.
func listMounts() (map[string]mount, error) {
	table, err := mounttable.List()
	mounts := map[string]mount{}
	for _, m := range table {
		if m.IsFolder && m.Root == "/" {
			mounts[m.Mountpoint] = mount{folder: cmp.Or(m.FolderID, m.Mountpoint), store: m.Store, owner: m.Owner}
		}
	}
	return mounts, err
}

// serves is false if the mount is that of a copy of the store, which knows the same folders.
func (m mount) serves(r *repo.Repo, e entry) bool {
	ours, _ := os.Stat(r.Dir())
	theirs, err := os.Stat(m.store)
	return m.folder == e.ID && (err != nil || os.SameFile(ours, theirs))
}

// mountPoint returns where the folder is mounted, or "". That is its own path, if it is one of several.
func (e entry) mountPoint(r *repo.Repo) (point string, err error) {
	mounts, err := listMounts()
	for path, m := range mounts {
		if m.serves(r, e) && point != e.Path {
			point = path
		}
	}
	return point, err
}
