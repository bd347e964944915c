//go:build linux

package folderfs

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/folder"
	"tensorfs/store/handover"
)

// trust is how long the kernel may go by what it knows. Only a change beneath the mount can outdate that.
const trust = time.Second

// capabilities are those that Tree relies on.
const capabilities = fuse.CAP_ATOMIC_O_TRUNC | // so that O_TRUNC brings nothing back
	fuse.CAP_DONT_MASK | // a default ACL overrides the umask
	fuse.CAP_DIRECT_IO_ALLOW_MMAP | // for a file that is appended to
	fuse.CAP_HANDLE_KILLPRIV_V2 // spares a request for each write

// Tree is a nodefs.Tree, whose numbers are those of the folder's nodes.
type Tree struct{ *folder.Folder }

// New shows f, and adds to mounting the options without which that would be wrong or unsafe.
// The process must have the umask 0.
func New(f *folder.Folder, mounting *fuse.MountOptions) (Tree, error) {
	stat, err := f.Statfs()
	if err != nil {
		return Tree{}, err
	}
	mounting.Options, mounting.EnableAcl, mounting.ExtraCapabilities = []string{"default_permissions"}, true, capabilities
	// The mount must not allow what the disk under it forbids.
	if stat.Flags&unix.ST_NOEXEC != 0 {
		mounting.Options = append(mounting.Options, "noexec")
	}
	return Tree{f}, nil
}

func (t Tree) Node(number uint64) nodefs.Node {
	if number == statusNumber {
		return statusNode{t.Folder}
	} else if n := t.Folder.Node(number); n != nil {
		return node{n, t.Folder}
	}
	return nil
}

func (t Tree) Reopen(n nodefs.Node, description handover.Record, fd int) (nodefs.Handle, error) {
	fields := description.Fields()
	if n.Number() == statusNumber {
		return statusFile(fields.Text()), nil
	}
	writes, opener := fields.Bool(), fuse.Owner{Uid: uint32(fields.Uint()), Gid: uint32(fields.Uint())}
	h, err := n.(node).Reopen(fd, writes)
	return &handle{h, fuse.Caller{Owner: opener}}, err
}

// node is a nodefs.Writable.
type node struct {
	*folder.Node
	folder *folder.Folder
}

func (n node) Number() uint64 { return n.Node.Number }

func (n node) Access(uint32) error { return nil }

func (n node) Attr(*nodefs.Call) (nodefs.Attr, error) {
	attr, err := n.Node.Attr()
	return convert(attr), err
}

func convert(a folder.Attr) nodefs.Attr {
	major, minor := unix.Major(a.Rdev), unix.Minor(a.Rdev)
	return nodefs.Attr{Timeout: trust, Attr: fuse.Attr{
		Ino: a.Ino, Size: uint64(a.Size), Blocks: uint64(a.Blocks), Blksize: a.Blksize,
		Atime: uint64(a.Atime.Sec), Mtime: uint64(a.Mtime.Sec), Ctime: uint64(a.Ctime.Sec),
		Atimensec: a.Atime.Nsec, Mtimensec: a.Mtime.Nsec, Ctimensec: a.Ctime.Nsec,
		Mode: a.Mode, Nlink: a.Nlink, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID},
		Rdev: minor&0xff | major<<8 | minor&^0xff<<12,
	}}
}

// entry converts what a method of the directory n has returned.
func (n node) entry(child *folder.Node, attr folder.Attr, err error) (nodefs.Entry, error) {
	if err != nil {
		return nodefs.Entry{}, err
	}
	return nodefs.Entry{Node: node{child, n.folder}, Attr: convert(attr), Timeout: trust}, nil
}

func (n node) Lookup(_ *nodefs.Call, name string) (nodefs.Entry, error) {
	if n.Number() == folder.RootNumber && name == folder.Reserved {
		return nodefs.Entry{Node: statusNode{n.folder}, Attr: statusAttr()}, nil
	}
	return n.entry(n.Node.Lookup(name))
}

func (n node) Remove(_ *nodefs.Call, name string, isDir bool) error {
	return n.Node.Remove(name, isDir)
}

func (n node) Rename(c *nodefs.Call, name string, to nodefs.Writable, newName string, flags uint32) error {
	dir, ok := to.(node)
	if !ok {
		return syscall.ENOTDIR
	}
	return asCaller(c.Caller(), func() error { return n.Node.Rename(name, dir.Node, newName, uint(flags)) })
}

func (n node) Link(c *nodefs.Call, name string, to nodefs.Node) (e nodefs.Entry, err error) {
	file, ok := to.(node)
	if !ok {
		return e, syscall.EPERM
	}
	link := func() error {
		e, err = n.entry(file.Node.Link(n.Node, name))
		return err
	}
	if caller := c.Caller(); isGuest(caller) { // once the file is plain, linking does not touch the store
		err = plainFor(caller, file.Node, folder.Whole, func() error { return asCaller(caller, link) })
	} else {
		err = link()
	}
	return e, err
}
