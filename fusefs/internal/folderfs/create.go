//go:build linux

package folderfs

import (
	"os"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/folder"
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

func (o *FS) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return o.entry(in.NodeId, out, func(dir *folder.Node) (*folder.Node, folder.Attr, error) {
		return dir.Make(name, func(fd int) error {
			mode := modeFor(in.Caller, fd, in.Mode, in.Umask)
			return asCaller(in.Caller, func() error { return unix.Mkdirat(fd, name, mode) })
		})
	})
}

func (o *FS) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return o.entry(in.NodeId, out, func(dir *folder.Node) (*folder.Node, folder.Attr, error) {
		return dir.Make(name, func(fd int) error {
			mode := modeFor(in.Caller, fd, in.Mode, in.Umask)
			return asCaller(in.Caller, func() error { return unix.Mknodat(fd, name, mode, int(in.Rdev)) })
		})
	})
}

func (o *FS) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return o.entry(in.NodeId, out, func(dir *folder.Node) (*folder.Node, folder.Attr, error) {
		return dir.Symlink(name, target, in.Uid, func(fd int, text string) error {
			return asCaller(in.Caller, func() error { return unix.Symlinkat(text, fd, name) })
		})
	})
}

// Create never opens what is there already, since the kernel has not checked that the caller may.
func (o *FS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	status := o.create(in, name, name, unix.O_CREAT|unix.O_EXCL, out)
	if status == fuse.Status(unix.EEXIST) && in.Flags&unix.O_EXCL == 0 {
		return fuse.Status(unix.ESTALE) // it has just been made beneath the mount; the kernel looks again
	}
	return status
}

func (o *FS) Tmpfile(_ <-chan struct{}, in *fuse.CreateIn, out *fuse.CreateOut) fuse.Status {
	return o.create(in, "", ".", unix.O_TMPFILE, out)
}

func (o *FS) create(in *fuse.CreateIn, name, path string, flags int, out *fuse.CreateOut) fuse.Status {
	return o.on(in.NodeId, func(dir *folder.Node) error {
		h, attr, err := dir.Create(name, func(dir int) (file *os.File, err error) {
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
		if err == nil {
			fillEntry(&out.EntryOut, h.Node, attr)
			o.register(h, in.Caller, in.Flags, &out.OpenOut)
		}
		return err
	})
}
