package viewfs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/view"
)

// forever is how long the kernel may trust what cannot change.
const forever = 24 * time.Hour

func typeBits(mode fs.FileMode) uint32 {
	switch {
	case mode.IsDir():
		return syscall.S_IFDIR
	case mode.IsRegular():
		return syscall.S_IFREG
	}
	return syscall.S_IFLNK
}

// identity survives a remount. It has 128 bits because go-fuse serves another
// file's bytes when both halves collide.
func identity(path string, node *view.Node) gofs.StableAttr {
	text := []byte(path)
	if !node.IsDir() {
		text = fmt.Appendf(text, "\x00%v %d %d", node.Fingerprint(), node.Mode(), node.ModTime().Unix())
	}
	sum := blake3.Sum256(text)
	// Some tools take an inode number as signed, and 0 and 1 have meanings.
	ino := max(2, binary.LittleEndian.Uint64(sum[:])>>1)
	return gofs.StableAttr{Mode: typeBits(node.Mode()), Ino: ino, Gen: binary.LittleEndian.Uint64(sum[8:])}
}

func (m *mount) fill(attr *fuse.Attr, node *view.Node) {
	seconds := uint64(node.ModTime().Unix())
	attr.Mode, attr.Owner, attr.Nlink = typeBits(node.Mode())|uint32(node.Mode().Perm()), m.owner, 1
	attr.Atime, attr.Mtime, attr.Ctime = seconds, seconds, seconds
	// The end of that second, or an incremental tar would take a change for older than a run just before it.
	attr.Ctimensec = 999_999_999
	attr.Size, attr.Blocks, attr.Blksize = uint64(node.Size()), (uint64(node.Size())+511)/512, 128<<10
}

// errno logs what the number cannot say.
func (m *mount) errno(op, path string, err error) syscall.Errno {
	if errors.Is(err, errInterrupted) {
		return errInterrupted
	}
	_, ownFile := errors.AsType[*fs.PathError](err)
	if errors.Is(err, fs.ErrNotExist) && !ownFile && !errors.Is(err, store.ErrDamaged) {
		return syscall.ENOENT
	}
	m.Log.Error(op+" failed", "path", path, "error", err)
	return syscall.EIO
}
