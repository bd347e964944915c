//go:build linux

package folderfs

import (
	"errors"
	"os"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
)

const setID = unix.S_ISUID | unix.S_ISGID

// modeFor applies the caller's umask, unless the directory's default ACL takes its place.
func modeFor(caller fuse.Caller, dir int, mode, umask uint32) uint32 {
	if me := os.Geteuid(); me != 0 && int(caller.Uid) != me {
		mode &^= setID // the file will be ours
	}
	if size, _ := unix.Getxattr("/proc/self/fd/"+strconv.Itoa(dir), "system.posix_acl_default", nil); size > 0 {
		return mode
	}
	return mode &^ umask
}

func (n node) Mkdir(c *nodefs.Call, name string, mode, umask uint32) (nodefs.Entry, error) {
	return n.entry(n.Make(name, func(dir int) error {
		mode := modeFor(c.Caller(), dir, mode, umask)
		return asCaller(c.Caller(), func() error { return unix.Mkdirat(dir, name, mode) })
	}))
}

func (n node) Mknod(_ *nodefs.Call, name string, in *fuse.MknodIn) (nodefs.Entry, error) {
	return n.entry(n.Make(name, func(dir int) error {
		mode := modeFor(in.Caller, dir, in.Mode, in.Umask)
		return asCaller(in.Caller, func() error { return unix.Mknodat(dir, name, mode, int(in.Rdev)) })
	}))
}

func (n node) Symlink(c *nodefs.Call, name, target string) (nodefs.Entry, error) {
	return n.entry(n.Node.Symlink(name, target, c.Caller().Uid, func(dir int, text string) error {
		return asCaller(c.Caller(), func() error { return unix.Symlinkat(text, dir, name) })
	}))
}

// Create never opens what is there already, since the kernel has not checked that the caller may.
func (n node) Create(c *nodefs.Call, name string, in *fuse.CreateIn) (nodefs.Entry, nodefs.Opened, error) {
	path, flags := name, unix.O_CREAT|unix.O_EXCL
	if name == "" {
		path, flags = ".", unix.O_TMPFILE
	}
	h, attr, err := n.Node.Create(name, func(dir int) (file *os.File, err error) {
		mode := modeFor(in.Caller, dir, in.Mode, in.Umask)
		err = asCaller(in.Caller, func() error {
			fd, err := unix.Openat(dir, path, flags|unix.O_RDWR|unix.O_CLOEXEC, mode&0o7777)
			if err == nil {
				file = os.NewFile(uintptr(fd), path)
			}
			return err
		})
		return file, err
	})
	if errors.Is(err, unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		err = unix.ESTALE // it has just been made beneath the mount; the kernel looks again
	}
	if err != nil {
		return nodefs.Entry{}, nodefs.Opened{}, err
	}
	e, err := n.entry(h.Node, attr, nil)
	return e, answerOpen(c, h, in.Flags), err
}
