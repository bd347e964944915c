//go:build linux

package adopt

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"

	"tensorfs/store/internal/storage/repo"
)

// sourceName starts the source of a folder's mount in the kernel's table.
const sourceName = "tensorfs-folder"

// Source names the folder and its store, so that the kernel's table tells of both even if the mount is dead.
func (f *Folder) Source() string {
	id := f.id
	if strings.HasPrefix(id, "/") {
		id = ""
	}
	return sourceName + "." + id + "@" + f.repo.Dir()
}

// mount is a folder's line in the kernel's table.
type mount struct {
	// folder is an ID, which in format 2 is the path.
	folder, store string
	owner         int
}

// listMounts returns the folders' mounts by their paths, without binds of a part of one.
func listMounts() (map[string]mount, error) {
	table, err := mountinfo.GetMounts(nil)
	mounts := map[string]mount{}
	for _, line := range table {
		delete(mounts, line.Mountpoint) // it is covered
		name, isFolder := strings.CutPrefix(line.Source, sourceName)
		if !isFolder || line.FSType != "fuse.tensorfs" || line.Root != "/" {
			continue
		}
		id, store, _ := strings.Cut(strings.TrimPrefix(name, "."), "@")
		m := mount{folder: cmp.Or(id, line.Mountpoint), store: store}
		for option := range strings.SplitSeq(line.VFSOptions, ",") {
			if owner, found := strings.CutPrefix(option, "user_id="); found {
				m.owner, _ = strconv.Atoi(owner)
			}
		}
		mounts[line.Mountpoint] = m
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
