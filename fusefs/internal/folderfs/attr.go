//go:build linux

package folderfs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/folder"
)

const (
	owners = fuse.FATTR_UID | fuse.FATTR_GID
	times  = fuse.FATTR_ATIME | fuse.FATTR_MTIME
)

func (o *FS) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	return o.on(in.NodeId, func(node *folder.Node) error {
		// An empty request is how the kernel announces an unprivileged write to a setuid file.
		if in.Valid&fuse.FATTR_KILL_SUIDGID != 0 || in.Valid&(owners|times|fuse.FATTR_MODE|fuse.FATTR_SIZE) == 0 {
			if err := dropPrivileges(node); err != nil {
				return err
			}
		}
		if in.Valid&fuse.FATTR_SIZE != 0 {
			if err := o.truncate(node, in); err != nil {
				return err
			}
			if in.Valid&fuse.FATTR_MTIME_NOW != 0 {
				in.Valid &^= fuse.FATTR_MTIME // that is done
			}
		}
		if in.Valid&(owners|times|fuse.FATTR_MODE) != 0 {
			if err := changeFor(in.Caller, node, func(path string) error { return change(path, in) }); err != nil {
				return err
			}
		}
		return fillAttr(out, node)
	})
}

func (o *FS) truncate(node *folder.Node, in *fuse.SetAttrIn) error {
	size := int64(in.Size)
	return plainFor(in.Caller, node, size, func() error {
		if in.Valid&fuse.FATTR_FH != 0 {
			return o.handle(in.Fh).Truncate(size) // the file's mode may no longer allow an open
		}
		return node.Truncate(size)
	})
}

func change(path string, in *fuse.SetAttrIn) error {
	if in.Valid&owners != 0 {
		uid, _ := in.GetUID() // all ones if it stays
		gid, _ := in.GetGID()
		if err := unix.Chown(path, int(uid), int(gid)); err != nil {
			return err
		}
	}
	if mode, set := in.GetMode(); set {
		if err := unix.Chmod(path, mode); err != nil {
			return err
		}
	}
	if in.Valid&times == 0 {
		return nil
	}
	timeOf := func(set, now uint32, sec uint64, nsec uint32) unix.Timespec {
		switch {
		case in.Valid&set == 0:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		}
		return unix.Timespec{Sec: int64(sec), Nsec: int64(nsec)}
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, path, []unix.Timespec{
		timeOf(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		timeOf(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}, 0)
}

// dropPrivileges does what a write by an ordinary user would, which one by root does not.
func dropPrivileges(node *folder.Node) error {
	attr, err := node.Attr()
	if err != nil || attr.Mode&unix.S_IFMT != unix.S_IFREG {
		return err
	}
	mode := attr.Mode &^ unix.S_ISUID
	if mode&unix.S_IXGRP != 0 {
		mode &^= unix.S_ISGID
	}
	if mode == attr.Mode {
		return nil
	}
	return node.Change(func(path string) error { return unix.Chmod(path, mode&0o7777) })
}

func (o *FS) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	if name == "" || in.NodeId == statusNode {
		return 0, fuse.ENOATTR
	}
	return o.getxattr(in.NodeId, name, dest)
}

func (o *FS) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	return o.getxattr(in.NodeId, "", dest)
}

func (o *FS) getxattr(id uint64, name string, dest []byte) (uint32, fuse.Status) {
	var size int
	status := o.on(id, func(node *folder.Node) (err error) {
		size, err = node.Getxattr(name, dest)
		return err
	})
	return uint32(size), status
}

func (o *FS) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	return o.on(in.NodeId, func(node *folder.Node) error {
		return changeFor(in.Caller, node, func(path string) error {
			if name == "system.posix_acl_access" {
				if err := dropForeignSetgid(path, in.Caller); err != nil {
					return err
				}
			}
			return unix.Setxattr(path, name, value, int(in.Flags))
		})
	})
}

// dropForeignSetgid keeps an ACL from making a program run with a group that its owner may not have.
func dropForeignSetgid(path string, caller fuse.Caller) error {
	var stat unix.Stat_t
	err := unix.Stat(path, &stat)
	if err != nil || caller.Uid == 0 || caller.Gid == stat.Gid || stat.Mode&(unix.S_IFMT|unix.S_ISGID) != unix.S_IFREG|unix.S_ISGID {
		return err
	}
	return unix.Chmod(path, stat.Mode&0o7777&^unix.S_ISGID)
}

func (o *FS) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return o.on(in.NodeId, func(node *folder.Node) error {
		return node.Change(func(path string) error { return unix.Removexattr(path, name) })
	})
}
