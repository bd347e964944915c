//go:build linux

package viewfs

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/blake3"

	"tensorfs/fusefs/internal/nodefs"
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

// identity survives a remount. It has 128 bits because a collision would serve another file's bytes.
type identity struct{ ino, rest uint64 }

func identityOf(path string, node *view.Node) identity {
	text := []byte(path)
	if !node.IsDir() {
		text = fmt.Appendf(text, "\x00%v %d %d", node.Fingerprint(), node.Mode(), node.ModTime().Unix())
	}
	return hashOf(text)
}

func hashOf(text []byte) identity {
	sum := blake3.Sum256(text)
	// Some tools take an inode number as signed, and 0 and 1 have meanings.
	return identity{max(2, binary.LittleEndian.Uint64(sum[:])>>1), binary.LittleEndian.Uint64(sum[8:])}
}

func (t *Tree) timelessAttr(ino uint64, info fs.FileInfo) nodefs.Attr {
	return nodefs.Attr{Attr: fuse.Attr{
		Ino: ino, Mode: typeBits(info.Mode()) | uint32(info.Mode().Perm()), Owner: t.owner, Nlink: 1,
		Size: uint64(info.Size()), Blocks: (uint64(info.Size()) + 511) / 512, Blksize: 128 << 10,
	}}
}

func (t *Tree) viewAttr(ino uint64, node *view.Node) nodefs.Attr {
	attr, seconds := t.timelessAttr(ino, node), uint64(node.ModTime().Unix())
	attr.Atime, attr.Mtime, attr.Ctime = seconds, seconds, seconds
	// The end of that second, or an incremental tar would take a change for older than a run just before it.
	attr.Ctimensec = 999_999_999
	if !node.IsDir() {
		attr.Timeout = forever
	}
	return attr
}

func (t *Tree) layerAttr(ino uint64, info fs.FileInfo) nodefs.Attr {
	attr, at := t.timelessAttr(ino, info), info.ModTime()
	attr.SetTimes(&at, &at, &at)
	return attr
}
