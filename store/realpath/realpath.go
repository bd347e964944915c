// Package realpath makes paths absolute and free of links, reading ".." as the kernel does.
package realpath

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks is the kernel's limit for one path.
const maxLinks = 40

// Existing returns the real path of something that must exist.
func Existing(name string) (string, error) {
	name, err := absolute(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(name)
}

// Of returns the real path that name has or would have, as `realpath -m` does. It follows a dangling
// link, and takes what is missing or out of reach as written. It sends no request to a mount
// at the end of the path, so that mount may be dead or stopped.
func Of(name string) (string, error) {
	rest, err := absolute(name)
	if err != nil {
		return "", err
	}
	path := "/"
	for links := 0; rest != ""; {
		var part string
		part, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(path, part)
		target, err := os.Readlink(next)
		if err != nil {
			path = next
			continue
		}
		if links++; links > maxLinks {
			return "", &fs.PathError{Op: "resolve", Path: name, Err: syscall.ELOOP}
		}
		if rest = target + "/" + rest; filepath.IsAbs(target) {
			path = "/"
		}
	}
	return path, nil
}

// Key is Of for comparing paths. A name that has no real path stands for itself.
func Key(name string) string {
	if path, err := Of(name); err == nil {
		return path
	}
	return name
}

// absolute is not filepath.Abs, which would cancel a link against a "..".
func absolute(name string) (string, error) {
	if filepath.IsAbs(name) {
		return name, nil
	}
	dir, err := syscall.Getwd()
	return dir + "/" + name, err
}
