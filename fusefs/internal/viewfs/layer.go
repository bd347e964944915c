package viewfs

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/blake3"

	"tensorfs/store"
)

// layer is the writable directory of a mount. Other processes change it too,
// so the kernel may keep nothing of it but the pages of open files.
//
// Its names are as for io/fs. The Sys of a file's FileInfo is its store.ID or,
// until it is stored, a *syscall.Stat_t.
type layer interface {
	Lstat(name string) (fs.FileInfo, error)
	// List gives each child's type.
	List(name string) (map[string]fs.FileMode, error)
	ReadLink(name string) (string, error)
	// Open returns an io.ReaderAt.
	Open(name string) (fs.File, error)
	// OpenFile returns a writableFile. thread is the caller's ID, or 0.
	OpenFile(name string, flag int, mode fs.FileMode, thread int) (fs.File, error)
	Mkdir(name string) error
	Symlink(target, name string) error
	Remove(name string) error
	Rename(from, to string, replace bool) error
	Close()
}

type writableFile interface {
	fs.File
	io.WriterAt
	Truncate(size int64) error
	Chmod(fs.FileMode) error
	SetModTime(time.Time) error
	Sync() error
}

// contentOf differs between two files that are open at once, unless they read alike.
func contentOf(info fs.FileInfo) any {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return info.Sys()
}

// layerIno is the number that identity gives a directory of that path.
func (m *mount) layerIno(name string) uint64 {
	sum := blake3.Sum256([]byte(path.Join(m.layerPath, name)))
	return max(2, binary.LittleEndian.Uint64(sum[:])>>1)
}

func (m *mount) fillFromLayer(attr *fuse.Attr, info fs.FileInfo) {
	at := info.ModTime()
	attr.SetTimes(&at, &at, &at)
	attr.Mode, attr.Owner, attr.Nlink = typeBits(info.Mode())|uint32(info.Mode().Perm()), m.owner, 1
	attr.Size, attr.Blocks, attr.Blksize = uint64(info.Size()), (uint64(info.Size())+511)/512, 128<<10
}

// passedOn are the errors that a writer should see as they are.
var passedOn = []syscall.Errno{
	syscall.ENOENT, syscall.EEXIST, syscall.ENOTEMPTY, syscall.EISDIR, syscall.ENOTDIR, syscall.EXDEV, syscall.EINVAL,
	syscall.ENAMETOOLONG, syscall.ESTALE, syscall.EROFS, syscall.EPERM, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG,
}

func (m *mount) layerErrno(op, name string, err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && slices.Contains(passedOn, errno) && !errors.Is(err, store.ErrDamaged) {
		return errno
	}
	return m.errno(op, path.Join(m.layerPath, name), err)
}

// enterLayer looks up the layer's top directory.
func (m *mount) enterLayer(ctx context.Context, parent *gofs.Inode, out *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	info, err := m.layer.Lstat(".")
	if err != nil {
		return nil, m.layerErrno("lookup", ".", err)
	}
	m.fillFromLayer(&out.Attr, info)
	top := &layerDir{layerNode: layerNode{mount: m}}
	top.place.Store(&place{})
	// go-fuse prefers a node that it has with the same identity.
	return parent.NewInode(ctx, top, gofs.StableAttr{Mode: syscall.S_IFDIR, Ino: m.layerIno(".")}), 0
}
