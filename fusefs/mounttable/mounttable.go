// Package mounttable writes and reads tensorfs's lines in the kernel's table of mounts.
//
// A mount's source is tensorfs@STORE or tensorfs-folder.ID@STORE, so the table says
// what a mount shows even if its process has died.
package mounttable

import (
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
)

const (
	// Subtype names tensorfs among the FUSE file systems.
	Subtype = "tensorfs"
	// Type is the file system type of every tensorfs mount.
	Type = "fuse." + Subtype

	folderKind = Subtype + "-folder"
)

// StoreSource returns the source for a store's mount.
func StoreSource(store string) string { return Subtype + "@" + store }

// FolderSource returns the source for an adopted folder's mount.
func FolderSource(id, store string) string { return folderKind + "." + id + "@" + store }

// Mount is a line of the table. The fields after Info are empty unless it is a tensorfs mount.
type Mount struct {
	*mountinfo.Info
	IsFolder bool
	// Store and FolderID are "" if the source does not give them.
	Store, FolderID string
	// Owner is the ID of the user who mounted it.
	Owner int
}

// Parse reads any line of the table.
func Parse(line *mountinfo.Info) Mount {
	m := Mount{Info: line}
	if line.FSType != Type {
		return m
	}
	kind, store, _ := strings.Cut(line.Source, "@")
	kind, m.FolderID, _ = strings.Cut(kind, ".")
	m.IsFolder, m.Store = kind == folderKind, store
	for option := range strings.SplitSeq(line.VFSOptions, ",") {
		if id, ok := strings.CutPrefix(option, "user_id="); ok {
			m.Owner, _ = strconv.Atoi(id) // the kernel has written it
		}
	}
	return m
}

// List returns the tensorfs mounts that no later mount on the same directory covers. It asks only the kernel.
func List() (mounts []Mount, err error) {
	table, err := mountinfo.GetMounts(nil)
	for _, line := range table {
		mounts = slices.DeleteFunc(mounts, func(m Mount) bool { return m.Mountpoint == line.Mountpoint })
		if line.FSType == Type {
			mounts = append(mounts, Parse(line))
		}
	}
	return mounts, err
}
