// Package volume describes the file system under a path: who else can write to
// it, whether it outlasts a reboot, and whether two directories share anything.
package volume

import (
	"errors"
	"io/fs"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Kind says how much this kernel knows of a file system's writers.
type Kind int

const (
	// Foreign may be written by other machines, as NFS is, or is unknown.
	Foreign Kind = iota
	// Stacked lies on other storage, as FUSE and overlayfs do. The writers that
	// show are real, but one beneath it does not show.
	Stacked
	// Local shows every writer.
	Local
)

// Attributes lists the extended attributes of path, following links. It leaves
// out the SELinux label, which every file gets anew.
func Attributes(path string) ([]string, error) {
	size, err := unix.Listxattr(path, nil)
	if size == 0 && err == nil || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	list := make([]byte, 64<<10) // the most that Linux returns
	if size, err = unix.Listxattr(path, list); err != nil {
		return nil, &fs.PathError{Op: "list the attributes of", Path: path, Err: err}
	}
	names := strings.Split(string(list[:size]), "\x00")
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool { return name == "" || name == "security.selinux" }), nil
}
