// Package walk reads a directory, or one file, that is to be added or compared.
package walk

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/realpath"
)

// Tree is what a walk found. It is a format.Dir.
type Tree struct {
	// Entries are sorted by path. Their files have no IDs yet.
	Entries object.Snapshot
	// Skipped lists what was left out although no pattern excludes it.
	Skipped []Skip
	// Excluded lists what a pattern left out. A directory stands for all in it.
	Excluded []string
	// Relinked lists the links whose text had to change to stay inside the tree.
	Relinked []string
	// DeadLinks describes the entries that are links to no file or directory.
	// Each is Mild, unless it stands in the place of weights.
	DeadLinks []*format.Damage

	// IsDir tells a directory from one file.
	IsDir bool

	dir    string
	paths  []string
	stamps map[string]Stamp
	// followed has the real path of each directory that stands in the place of a link.
	followed map[string]string
}

// Skip is a path that was left out.
type Skip struct {
	Path, Reason string
	// Empty is set for what keeps no bytes, such as a socket.
	Empty bool
}

// Stamp changes whenever a file's content may have, except through a shared mapping.
type Stamp struct {
	Device, Inode uint64
	Mode          uint32
	Size          int64
	Mtime, Ctime  unix.Timespec
}

// StampOf returns the stamp of a file's status.
func StampOf(stat *unix.Stat_t) Stamp {
	return Stamp{uint64(stat.Dev), stat.Ino, uint32(stat.Mode), stat.Size, stat.Mtim, stat.Ctim} //nolint:unconvert // macOS has other types
}

// Stamp returns what the walk saw of a file, or of the file that a link leads to.
func (t *Tree) Stamp(path string) Stamp { return t.stamps[path] }

// Dir returns the real path of the directory that the entries' paths start from.
func (t *Tree) Dir() string { return t.dir }

// Place returns where an entry lies, as a path that has no link among its directories.
func (t *Tree) Place(name string) string {
	if link := t.linkAbove(name); link != "" {
		return filepath.Join(t.followed[link], name[len(link):])
	}
	return filepath.Join(t.dir, name)
}

// IsFollowed reports whether a directory of the tree is a link on disk.
func (t *Tree) IsFollowed(name string) bool { return t.followed[name] != "" }

// IsBeyond reports whether an entry lies outside the root, behind a followed link.
func (t *Tree) IsBeyond(name string) bool { return t.linkAbove(name) != "" }

// linkAbove returns the nearest followed link above an entry, or "".
func (t *Tree) linkAbove(name string) string {
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if t.IsFollowed(dir) {
			return dir
		}
	}
	return ""
}

// Size is that of all files together.
func (t *Tree) Size() (size int64) {
	for _, entry := range t.Entries {
		size += entry.Size
	}
	return size
}

// Contains reports whether deleting the tree would delete path, excluded or not.
func (t *Tree) Contains(path string) bool {
	resolved, err := realpath.Existing(path)
	_, inside := within(t.dir, resolved)
	return t.IsDir && err == nil && inside
}

// Paths implements format.Dir.
func (t *Tree) Paths() []string { return t.paths }

// Open implements format.Dir. The file has the size that the walk saw.
func (t *Tree) Open(path string) (format.File, error) {
	seen, ok := t.stamps[path]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	// O_NONBLOCK keeps a FIFO that has taken the file's place from hanging us.
	f, err := os.OpenFile(t.Place(path), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrPermission) {
		return nil, unreadable(err)
	} else if err != nil {
		return nil, err
	}
	return &file{f, path, seen.Size}, nil
}

type file struct {
	*os.File
	path string
	size int64
}

func (f *file) Size() int64 { return f.size }

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	if offset >= f.size {
		return 0, io.EOF
	}
	n, err := f.File.ReadAt(p[:min(int64(len(p)), f.size-offset)], offset)
	if errors.Is(err, io.EOF) {
		return n, Changed(f.path)
	} else if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// Changed is the damage of a file that did not keep still.
func Changed(path string) *format.Damage {
	return &format.Damage{Path: path, Cause: "changed while it was read", Cure: "wait until nothing writes to it"}
}

// Changes reports each file that has changed, come or gone since the walk.
func (t *Tree) Changes(now *Tree) []*format.Damage {
	var changes []*format.Damage
	for _, path := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(t.paths, now.paths)))) {
		if t.stamps[path] != now.stamps[path] {
			changes = append(changes, Changed(path))
		}
	}
	return changes
}

func (t *Tree) sort() {
	slices.SortFunc(t.Entries, func(a, b object.Entry) int { return cmp.Compare(a.Path, b.Path) })
	for _, entry := range t.Entries {
		if entry.IsFile() {
			t.paths = append(t.paths, entry.Path)
		}
	}
}
