//go:build linux

package folderfs

import (
	"errors"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/folder"
)

// trust is how long the kernel may go by what it knows. Only a change beneath the mount can outdate that.
const trust = time.Second

// capabilities are those that FS relies on.
const capabilities = fuse.CAP_ATOMIC_O_TRUNC | // so that O_TRUNC brings nothing back
	fuse.CAP_DONT_MASK | // a default ACL overrides the umask
	fuse.CAP_DIRECT_IO_ALLOW_MMAP | // for a file that is appended to
	fuse.CAP_HANDLE_KILLPRIV_V2 // spares a request for each write

// FS is a fuse.RawFileSystem. Its node IDs are the numbers of the folder's nodes.
type FS struct {
	fuse.RawFileSystem
	folder *folder.Folder
	log    *slog.Logger
	server *fuse.Server

	mu         sync.Mutex
	handles    map[uint64]*handle
	lastHandle uint64
	opened     map[uint64]*opening
	// noPassthrough is set once the kernel has refused it to this user.
	noPassthrough bool
}

// New serves f, and adds to mounting the options without which that would be wrong or unsafe.
// The process must have the umask 0.
func New(f *folder.Folder, log *slog.Logger, mounting *fuse.MountOptions) (*FS, error) {
	stat, err := f.Statfs()
	if err != nil {
		return nil, err
	}
	mounting.Options, mounting.EnableAcl, mounting.ExtraCapabilities = []string{"default_permissions"}, true, capabilities
	// The mount must not allow what the disk under it forbids.
	if stat.Flags&unix.ST_NOEXEC != 0 {
		mounting.Options = append(mounting.Options, "noexec")
	}
	return &FS{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), folder: f, log: log,
		handles: map[uint64]*handle{}, opened: map[uint64]*opening{},
	}, nil
}

// Init is called before any request.
func (o *FS) Init(server *fuse.Server) { o.server = server }

func (o *FS) status(err error) fuse.Status {
	if err == nil {
		return fuse.OK
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fuse.Status(errno)
	}
	o.log.Error("a request failed", "error", err)
	return fuse.EIO
}

// on runs a request on its node. Only the status file has none.
func (o *FS) on(id uint64, request func(*folder.Node) error) fuse.Status {
	node := o.folder.Node(id)
	if node == nil {
		return fuse.EPERM
	}
	return o.status(request(node))
}

func convert(a folder.Attr) fuse.Attr {
	major, minor := unix.Major(a.Rdev), unix.Minor(a.Rdev)
	return fuse.Attr{
		Ino: a.Ino, Size: uint64(a.Size), Blocks: uint64(a.Blocks), Blksize: a.Blksize,
		Atime: uint64(a.Atime.Sec), Mtime: uint64(a.Mtime.Sec), Ctime: uint64(a.Ctime.Sec),
		Atimensec: a.Atime.Nsec, Mtimensec: a.Mtime.Nsec, Ctimensec: a.Ctime.Nsec,
		Mode: a.Mode, Nlink: a.Nlink, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID},
		Rdev: minor&0xff | major<<8 | minor&^0xff<<12,
	}
}

func fillEntry(out *fuse.EntryOut, node *folder.Node, attr folder.Attr) {
	out.NodeId, out.Attr = node.Number, convert(attr)
	out.SetEntryTimeout(trust)
	out.SetAttrTimeout(trust)
}

// entry is on for a request that answers with an entry of the directory.
func (o *FS) entry(id uint64, out *fuse.EntryOut, request func(dir *folder.Node) (*folder.Node, folder.Attr, error)) fuse.Status {
	return o.on(id, func(dir *folder.Node) error {
		child, attr, err := request(dir)
		if err == nil {
			fillEntry(out, child, attr)
		}
		return err
	})
}

func (o *FS) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if in.NodeId == folder.RootNumber && name == folder.Reserved {
		out.NodeId, out.Attr = statusNode, statusAttr()
		return fuse.OK
	}
	return o.entry(in.NodeId, out, func(dir *folder.Node) (*folder.Node, folder.Attr, error) { return dir.Lookup(name) })
}

func (o *FS) Forget(id, times uint64) {
	if node := o.folder.Node(id); node != nil {
		node.Forget(times)
	}
}

func (o *FS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if in.NodeId == statusNode {
		out.Attr = statusAttr()
		return fuse.OK
	}
	return o.on(in.NodeId, func(node *folder.Node) error { return fillAttr(out, node) })
}

func fillAttr(out *fuse.AttrOut, node *folder.Node) error {
	attr, err := node.Attr()
	out.Attr = convert(attr)
	out.SetTimeout(trust)
	return err
}

func (o *FS) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = o.on(in.NodeId, func(node *folder.Node) error {
		text, err := node.Readlink()
		target = []byte(text)
		return err
	})
	return target, status
}

func (o *FS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return o.on(in.NodeId, func(dir *folder.Node) error { return dir.Remove(name, false) })
}

func (o *FS) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return o.on(in.NodeId, func(dir *folder.Node) error { return dir.Remove(name, true) })
}

func (o *FS) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	return o.on(in.NodeId, func(from *folder.Node) error {
		return asCaller(in.Caller, func() error { return from.Rename(name, o.folder.Node(in.Newdir), newName, uint(in.Flags)) })
	})
}

func (o *FS) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return o.entry(in.Oldnodeid, out, func(file *folder.Node) (linked *folder.Node, attr folder.Attr, err error) {
		link := func() error {
			linked, attr, err = file.Link(o.folder.Node(in.NodeId), name)
			return err
		}
		if isGuest(in.Caller) { // once the file is plain, linking does not touch the store
			err = plainFor(in.Caller, file, folder.Whole, func() error { return asCaller(in.Caller, link) })
		} else {
			err = link()
		}
		return linked, attr, err
	})
}

func (o *FS) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	stat, err := o.folder.Statfs()
	out.FromStatfsT(&stat)
	return o.status(err)
}
