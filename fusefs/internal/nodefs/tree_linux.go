package nodefs

import (
	"iter"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/handover"
)

// Root is the number of the top directory.
const Root = fuse.FUSE_ROOT_ID

// Tree is what a mount shows. It keeps for the next worker what it needs to find its nodes again.
// An error that holds a syscall.Errno goes to the program. Any other is logged, and becomes EIO.
type Tree interface {
	// Node returns nil for a number that it does not know.
	Node(number uint64) Node
	Statfs() (syscall.Statfs_t, error)

	// A worker that takes up a mount calls Recount for each node that the kernel
	// has, Reopen for each handle, and then Resumed.
	Recount(number, lookups uint64)
	// Reopen is given what Handle.Describe has returned, and takes over fd.
	Reopen(node Node, description handover.Record, fd int) (Handle, error)
	Resumed()
}

// Node is a file, directory or link. A directory is also a Lister or a DirOpener.
type Node interface {
	// Number stays the node's until it has been forgotten as often as it was in an Entry.
	Number() uint64
	Forget(times uint64)

	Attr(c *Call) (Attr, error)
	// Access is not asked where the kernel checks permissions.
	Access(mask uint32) error
	Lookup(c *Call, name string) (Entry, error)
	Readlink() (string, error)
	// Getxattr is getxattr(2), and for the name "" listxattr(2).
	Getxattr(name string, dest []byte) (int, error)
	Open(c *Call, in *fuse.OpenIn) (Opened, error)
}

// Lister is a directory that gives all its entries at once.
type Lister interface {
	List(c *Call) ([]fuse.DirEntry, error)
}

// DirOpener is a directory that is read piece by piece.
type DirOpener interface {
	OpenDir() (Dir, error)
}

// Writable is a Node that can be changed. Any other gives EROFS.
type Writable interface {
	Node
	// SetAttr is given the handle that the change has come through, or nil.
	SetAttr(c *Call, in *fuse.SetAttrIn, through Handle) error
	Setxattr(c *Call, name string, value []byte, flags int) error
	Removexattr(name string) error

	Mkdir(c *Call, name string, mode, umask uint32) (Entry, error)
	Mknod(c *Call, name string, in *fuse.MknodIn) (Entry, error)
	Symlink(c *Call, name, target string) (Entry, error)
	Link(c *Call, name string, file Node) (Entry, error)
	// Create is given the name "" for O_TMPFILE.
	Create(c *Call, name string, in *fuse.CreateIn) (Entry, Opened, error)
	Remove(c *Call, name string, isDir bool) error
	Rename(c *Call, name string, to Writable, newName string, flags uint32) error
}

// Shared is a Writable directory that other mounts write to as well.
type Shared interface {
	// IsOthers reports whether another program than the caller is known to have made an entry.
	IsOthers(c *Call, name string) bool
}

// Attr is what stat says, and for how long the kernel may go by it.
type Attr struct {
	fuse.Attr
	Timeout time.Duration
}

// Entry is a Node that has been looked up once more.
type Entry struct {
	Node Node
	Attr Attr
	// Timeout is for how long the kernel may go by the name.
	Timeout time.Duration
}

// Handle is an open file or directory.
type Handle interface {
	// Describe returns what Tree.Reopen needs. The descriptor may be handover.NoFile.
	Describe() (description handover.Record, fd int)
	Sync(onlyData bool) error
	Close()
}

// Dir is an open directory.
type Dir interface {
	Handle
	// Entries goes on after the one with that Off. Each but "." and ".." is then looked up, for its type and inode number.
	Entries(offset uint64) iter.Seq2[fuse.DirEntry, error]
}

// File is an open file.
type File interface {
	Handle
	// Read gives less than dest holds only at the end of the file. The parts need not lie in dest, and last until done.
	Read(c *Call, dest []byte, offset int64) (parts [][]byte, done func(), err error)
}

// WritableFile is a File that may be open for writing.
type WritableFile interface {
	File
	Write(c *Call, in *fuse.WriteIn, data []byte) (int, error)
	// Flush is called for each close, unless the file was opened with FOPEN_NOFLUSH.
	Flush() error
}

// SparseFile is a File that knows of holes.
type SparseFile interface {
	Fallocate(c *Call, in *fuse.FallocateIn) error
	// Seek is asked only for data and holes.
	Seek(offset int64, whence int) (int64, error)
}

// Opened is the answer to an open.
type Opened struct {
	File File
	// Flags are the FOPEN_ flags, unless the kernel passes the file through.
	Flags uint32
	// Backing, if set, is a plain file that the kernel may read and write in the mount's place.
	Backing interface{ Fd() uintptr }
	// AsCaller, if set, runs a step with the rights by which the kernel is to write to Backing.
	AsCaller func(step func() error) error
}
