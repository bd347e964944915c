//go:build linux

package folderfs

import (
	"io"
	"iter"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/folder"
)

func (n node) OpenDir() (nodefs.Dir, error) {
	h, err := n.Node.Open(os.O_RDONLY)
	return &handle{Handle: h}, err
}

// Entries goes by the offsets of the real directory.
func (h *handle) Entries(offset uint64) iter.Seq2[fuse.DirEntry, error] {
	return func(yield func(fuse.DirEntry, error) bool) {
		fd := int(h.File().Fd())
		_, err := unix.Seek(fd, int64(offset), io.SeekStart)
		for buffer := make([]byte, 4096); err == nil; {
			var size int
			if size, err = unix.Getdents(fd, buffer); size == 0 {
				return
			}
			for rest := buffer[:max(size, 0)]; len(rest) > 0; {
				var entry fuse.DirEntry
				rest = rest[entry.Parse(rest):]
				if h.Node.Number == folder.RootNumber && entry.Name == folder.Reserved {
					continue
				}
				if entry.Name == "." {
					if attr, err := h.Node.Attr(); err == nil {
						entry.Ino = attr.Ino
					}
				}
				if !yield(entry, nil) {
					return
				}
			}
		}
		yield(fuse.DirEntry{}, err)
	}
}
