package safedelete

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/userfiles/walk"
)

// Name is a file or link as it was when the watch began.
type Name struct {
	// Path has no link in its directories.
	Path string

	stamp walk.Stamp
	file  *file // nil unless its bytes are watched
	// hops is how many links lead from here to a file.
	hops int
}

// NameOf notes what is at path now, without reading it.
func NameOf(path string) (Name, error) {
	stamp, err := lstat(path)
	return Name{Path: path, stamp: stamp}, err
}

// IsLink tells a link from a file.
func (n Name) IsLink() bool { return n.stamp.Mode&unix.S_IFMT == unix.S_IFLNK }

func (n Name) isDirectory() bool { return n.stamp.Mode&unix.S_IFMT == unix.S_IFDIR }

func lstat(path string) (walk.Stamp, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return walk.Stamp{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return walk.StampOf(&stat), nil
}

// Follow returns path and all that it leads to, link by link. With an error it
// returns the part of the way that exists.
func Follow(path string) ([]Name, error) {
	const maxLinks = 40 // as in the kernel
	var route []Name
	for len(route) <= maxLinks {
		name, err := NameOf(path)
		if err != nil {
			return route, err
		}
		if route = append(route, name); !name.IsLink() {
			for i := range route {
				route[i].hops = len(route) - 1 - i
			}
			return route, nil
		}
		target, err := os.Readlink(path)
		if err != nil {
			return route, err
		}
		if !filepath.IsAbs(target) {
			target = filepath.Dir(path) + "/" + target // Join would cancel a link against a ".."
		}
		dir, base := filepath.Split(strings.TrimRight(target, "/"))
		if dir, err = filepath.EvalSymlinks(dir); err != nil {
			return route, err
		}
		path = filepath.Join(dir, base)
	}
	return route, &fs.PathError{Op: "follow", Path: path, Err: unix.ELOOP}
}
