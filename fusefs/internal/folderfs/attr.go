//go:build linux

package folderfs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/folder"
)

const (
	owners = fuse.FATTR_UID | fuse.FATTR_GID
	times  = fuse.FATTR_ATIME | fuse.FATTR_MTIME
)

func (n node) SetAttr(_ *nodefs.Call, in *fuse.SetAttrIn, through nodefs.Handle) error {
	// An empty request is how the kernel announces an unprivileged write to a setuid file.
	if in.Valid&fuse.FATTR_KILL_SUIDGID != 0 || in.Valid&(owners|times|fuse.FATTR_MODE|fuse.FATTR_SIZE) == 0 {
		if err := dropPrivileges(n.Node); err != nil {
			return err
		}
	}
	if in.Valid&fuse.FATTR_SIZE != 0 {
		if err := n.truncate(in, through); err != nil {
			return err
		}
		if in.Valid&fuse.FATTR_MTIME_NOW != 0 {
			in.Valid &^= fuse.FATTR_MTIME // that is done
		}
	}
	if in.Valid&(owners|times|fuse.FATTR_MODE) == 0 {
		return nil
	}
	return changeFor(in.Caller, n.Node, func(path string) error { return change(path, in) })
}

func (n node) truncate(in *fuse.SetAttrIn, through nodefs.Handle) error {
	size := int64(in.Size)
	return plainFor(in.Caller, n.Node, size, func() error {
		if h, ok := through.(*handle); ok {
			return h.Truncate(size) // the file's mode may no longer allow an open
		}
		return n.Truncate(size)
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

func (n node) Setxattr(c *nodefs.Call, name string, value []byte, flags int) error {
	return changeFor(c.Caller(), n.Node, func(path string) error {
		if name == "system.posix_acl_access" {
			if err := dropForeignSetgid(path, c.Caller()); err != nil {
				return err
			}
		}
		return unix.Setxattr(path, name, value, flags)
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

func (n node) Removexattr(name string) error {
	return n.Change(func(path string) error { return unix.Removexattr(path, name) })
}
