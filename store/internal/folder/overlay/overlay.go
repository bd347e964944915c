//go:build linux

package overlay

import (
	"errors"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/adopt"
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
	folder *adopt.Folder
	log    *slog.Logger
	server *fuse.Server

	mu         sync.Mutex
	handles    map[uint64]*handle
	lastHandle uint64
	opened     map[uint64]*opening
	// noPassthrough is set once the kernel has refused it to this user.
	noPassthrough bool
}

// New serves f. The process must have the umask 0.
func New(f *adopt.Folder, log *slog.Logger) *FS {
	return &FS{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), folder: f, log: log,
		handles: map[uint64]*handle{}, opened: map[uint64]*opening{},
	}
}

// MountOptions returns those without which the file system of f would be wrong or unsafe.
func MountOptions(f *adopt.Folder) (fuse.MountOptions, error) {
	options := fuse.MountOptions{Options: []string{"default_permissions"}, EnableAcl: true, ExtraCapabilities: capabilities}
	// The mount must not allow what the disk under it forbids.
	stat, err := f.Statfs()
	if stat.Flags&unix.ST_NOEXEC != 0 {
		options.Options = append(options.Options, "noexec")
	}
	return options, err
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
func (o *FS) on(id uint64, request func(*adopt.Node) error) fuse.Status {
	node := o.folder.Node(id)
	if node == nil {
		return fuse.EPERM
	}
	return o.status(request(node))
}

func convert(a adopt.Attr) fuse.Attr {
	major, minor := unix.Major(a.Rdev), unix.Minor(a.Rdev)
	return fuse.Attr{
		Ino: a.Ino, Size: uint64(a.Size), Blocks: uint64(a.Blocks), Blksize: a.Blksize,
		Atime: uint64(a.Atime.Sec), Mtime: uint64(a.Mtime.Sec), Ctime: uint64(a.Ctime.Sec),
		Atimensec: a.Atime.Nsec, Mtimensec: a.Mtime.Nsec, Ctimensec: a.Ctime.Nsec,
		Mode: a.Mode, Nlink: a.Nlink, Owner: fuse.Owner{Uid: a.UID, Gid: a.GID},
		Rdev: minor&0xff | major<<8 | minor&^0xff<<12,
	}
}

func fillEntry(out *fuse.EntryOut, node *adopt.Node, attr adopt.Attr) {
	out.NodeId, out.Attr = node.Number, convert(attr)
	out.SetEntryTimeout(trust)
	out.SetAttrTimeout(trust)
}

// entry is on for a request that answers with an entry of the directory.
func (o *FS) entry(id uint64, out *fuse.EntryOut, request func(dir *adopt.Node) (*adopt.Node, adopt.Attr, error)) fuse.Status {
	return o.on(id, func(dir *adopt.Node) error {
		child, attr, err := request(dir)
		if err == nil {
			fillEntry(out, child, attr)
		}
		return err
	})
}

func (o *FS) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if in.NodeId == adopt.RootNumber && name == adopt.Reserved {
		out.NodeId, out.Attr = statusNode, statusAttr()
		return fuse.OK
	}
	return o.entry(in.NodeId, out, func(dir *adopt.Node) (*adopt.Node, adopt.Attr, error) { return dir.Lookup(name) })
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
	return o.on(in.NodeId, func(node *adopt.Node) error { return fillAttr(out, node) })
}

func fillAttr(out *fuse.AttrOut, node *adopt.Node) error {
	attr, err := node.Attr()
	out.Attr = convert(attr)
	out.SetTimeout(trust)
	return err
}

func (o *FS) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = o.on(in.NodeId, func(node *adopt.Node) error {
		text, err := node.Readlink()
		target = []byte(text)
		return err
	})
	return target, status
}

func (o *FS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return o.on(in.NodeId, func(dir *adopt.Node) error { return dir.Remove(name, false) })
}

func (o *FS) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return o.on(in.NodeId, func(dir *adopt.Node) error { return dir.Remove(name, true) })
}

func (o *FS) Rename(_ <-chan struct{}, in *fuse.RenameIn, name, newName string) fuse.Status {
	return o.on(in.NodeId, func(from *adopt.Node) error {
		return asCaller(in.Caller, func() error { return from.Rename(name, o.folder.Node(in.Newdir), newName, uint(in.Flags)) })
	})
}

func (o *FS) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return o.entry(in.Oldnodeid, out, func(file *adopt.Node) (linked *adopt.Node, attr adopt.Attr, err error) {
		link := func() error {
			linked, attr, err = file.Link(o.folder.Node(in.NodeId), name)
			return err
		}
		if isGuest(in.Caller) { // once the file is plain, linking does not touch the store
			err = plainFor(in.Caller, file, adopt.Whole, func() error { return asCaller(in.Caller, link) })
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
