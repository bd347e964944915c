//go:build linux

package adopt

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/realpath"
)

// location is where a folder was last seen. A copy of a directory has another inode, and a
// snapshot has the same inode at another path, so it takes both to recognise one.
type location struct {
	// Inode is that of the folder's directory.
	Inode string `json:"inode"`
	// Disk is the path of the top of its file system, and DiskInode that directory's inode.
	Disk      string `json:"disk"`
	DiskInode string `json:"disk_inode"`
	// FileSystem tells apart two that were made in the same second, and a clone that has a new UUID.
	FileSystem string `json:"file_system"`
	// Store is the inode of the store that serves it. A copy of the store, or one that has pulled the folder, has another.
	Store   string `json:"store"`
	Machine string `json:"machine"`
}

// inodeOf leaves out the device, whose number may differ after a reboot.
func inodeOf(id backing.ID) string { return fmt.Sprintf("%x.%x", id.Ino, id.Born) }

// storeID is "" for a store that does not exist.
func storeID(r *repo.Repo) string {
	id, err := backing.Identify(r.Dir())
	if err != nil {
		return ""
	}
	return inodeOf(id)
}

// fileSystemAt names the file system of a directory, or returns "" if that has no lasting name.
func fileSystemAt(path string) string {
	dir, err := os.OpenFile(path, unix.O_DIRECTORY, 0)
	if err != nil {
		return ""
	}
	defer dir.Close()
	return volume.Name(dir)
}

// machineID is "" in most containers.
func machineID() string {
	id, _ := os.ReadFile("/etc/machine-id")
	if len(bytes.TrimSpace(id)) == 0 {
		return ""
	}
	return fmt.Sprintf("%.8x", blake3.Sum256(append(id, "tensorfs"...))) // the ID itself must not leave the machine
}

// mayEqual compares two names, of which either may be unknown.
func mayEqual(a, b string) bool { return a == b || a == "" || b == "" }

// isForeign reports whether another store serves the folder, which therefore does not depend on this one.
// This store has then pulled it, or has been copied from another machine.
func (e entry) isForeign(r *repo.Repo) bool {
	if e.Store == storeID(r) {
		return false
	}
	if !mayEqual(e.Machine, machineID()) {
		return true
	}
	pulled, _ := r.Indexed.WasFirstPulled(stub.FolderKind, e.ID)
	return pulled
}

func newFolderID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it cannot fail
	return hex.EncodeToString(id[:])
}

// locate returns the location of an open directory that is now at path.
func locate(r *repo.Repo, dir *backing.Dir, path string) location {
	root := dir.ID()
	here := location{Inode: inodeOf(root), Disk: path, DiskInode: inodeOf(root), FileSystem: volume.Name(dir.Root), Store: storeID(r), Machine: machineID()}
	for here.Disk != "/" {
		above, err := backing.Identify(filepath.Dir(here.Disk))
		if err != nil || above.Device != root.Device {
			break
		}
		here.Disk, here.DiskInode = filepath.Dir(here.Disk), inodeOf(above)
	}
	return here
}

// device returns that of the folder's file system, if this is where it was.
func (l location) device() (device uint64, present bool) {
	top, err := backing.Identify(l.Disk)
	return top.Device, err == nil && inodeOf(top) == l.DiskInode && mayEqual(fileSystemAt(l.Disk), l.FileSystem)
}

// is reports whether an open directory is the folder itself, at its path or moved on its file system.
func (e entry) is(dir *backing.Dir) bool {
	if e.Inode != inodeOf(dir.ID()) {
		return false
	}
	if e.Path == dir.Root.Name() {
		return mayEqual(e.FileSystem, volume.Name(dir.Root))
	}
	device, present := e.device()
	return present && device == dir.ID().Device
}

// seemsToBe reports whether an open directory has the folder's path and has come from it, as a restored backup has.
func (e entry) seemsToBe(dir *backing.Dir) bool {
	return e.Path == dir.Root.Name() && (e.ID == dir.Marker().Folder || e.hasPathForID() && dir.WasAdopted())
}

// first returns the first entry that one of the tests picks, trying them in turn.
func first(entries []entry, tests ...func(entry) bool) (e entry, found bool) {
	for _, test := range tests {
		if i := slices.IndexFunc(entries, test); i >= 0 {
			return entries[i], true
		}
	}
	return e, false
}

// entryOf returns the folder that an open directory is, if any.
func entryOf(entries []entry, dir *backing.Dir) (e entry, found bool) {
	return first(entries,
		func(e entry) bool { return e.is(dir) && e.Path == dir.Root.Name() },
		func(e entry) bool { return e.is(dir) })
}

// Find returns the folder at a real path, which need not exist any more, or fails with
// ErrNotAdopted. A copy of a folder is not adopted, but gets the ID and Settings of its original.
func Find(r *repo.Repo, path string) (Adopted, error) {
	e, found, err := findEntry(r, path)
	if e.Path = path; err == nil && !found {
		e.AllowOther = isRoot() // the copy may be another user's
		err = fmt.Errorf("%s %w", path, ErrNotAdopted)
	}
	return e.Adopted, err
}

func findEntry(r *repo.Repo, path string) (e entry, found bool, err error) {
	entries, err := listEntries(r)
	if err != nil {
		return e, false, err
	}
	mounts, err := listMounts()
	if err != nil {
		return e, false, err
	}
	if m, mounted := mounts[path]; mounted {
		e, found = first(entries, func(e entry) bool { return m.serves(r, e) })
		if !found && m.store != "" && m.owner == os.Geteuid() && !isStore(m.store) {
			err = fmt.Errorf("the store of %s is no longer at %s: run `tensorfs unmount` on the folder, and then this again", path, m.store)
		}
		return e, found, err
	}
	dir, err := backing.Open(path)
	if err != nil { // whoever needs the directory meets the error again
		e, found = first(entries, func(e entry) bool { return e.Path == path })
		return e, found, nil
	}
	defer dir.Close()
	if e, found = entryOf(entries, dir); found {
		return e, true, nil
	}
	marker := dir.Marker()
	e, _ = first(entries,
		func(e entry) bool { return e.seemsToBe(dir) && !e.hasPathForID() },
		func(e entry) bool { return e.seemsToBe(dir) },
		func(e entry) bool { return e.ID == marker.Folder })
	return e, e.seemsToBe(dir), nil
}

// StoreOf returns the store that the folder at path was last adopted with, if that is there.
func StoreOf(path string) (store string, found bool) {
	mounts, _ := listMounts() // without them a mounted folder has no marker, and nothing is found
	path, err := realpath.Of(path)
	if err != nil {
		return "", false
	}
	if m, mounted := mounts[path]; mounted {
		return m.store, m.owner == os.Geteuid() && isStore(m.store)
	}
	dir, err := backing.Open(path)
	if err != nil {
		return "", false
	}
	defer dir.Close()
	stores := dir.Marker().Stores
	// A copy of both has its own store beside it, and the original may be about to go.
	for _, store := range []string{filepath.Join(path, string(stores[1])), string(stores[0])} {
		if isStore(store) && store != path {
			return store, true
		}
	}
	return "", false
}

func isStore(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "journal"))
	return filepath.IsAbs(dir) && err == nil
}

// followMove has the store learn the new path of a mounted folder whose parent has been renamed.
func (f *Folder) followMove() error {
	now, err := os.Readlink(f.Anchor())
	if err != nil {
		return err
	}
	e, known, err := readEntry(f.repo.Latest, f.id)
	if !known || e.Path == now || e.hasPathForID() {
		return err
	}
	// The link's text is no path if the directory has been deleted, or its disk detached.
	if mounts, err := listMounts(); err != nil || mounts[now].folder != f.id {
		return err
	}
	return changeEntry(f.repo, f.id, func(e *entry) { e.Path, e.location = now, locate(f.repo, f.dir, now) })
}

func isAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || backing.IsGone(err) }
