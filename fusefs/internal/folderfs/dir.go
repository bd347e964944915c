//go:build linux

package folderfs

import (
	"errors"
	"io"
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/folder"
)

func (o *FS) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return o.on(in.NodeId, func(dir *folder.Node) error {
		h, err := dir.Open(os.O_RDONLY)
		if err == nil {
			out.Fh = o.addHandle(&handle{Handle: h})
		}
		return err
	})
}

func (o *FS) ReleaseDir(in *fuse.ReleaseIn) {
	o.mu.Lock()
	h := o.handles[in.Fh]
	delete(o.handles, in.Fh)
	o.mu.Unlock()
	if h != nil && h.Handle != nil {
		h.Close()
	}
}

func (o *FS) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return o.Fsync(cancel, in)
}

func (o *FS) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return o.status(o.list(in, func(entry fuse.DirEntry, node *folder.Node, _ folder.Attr) bool {
		if node != nil {
			defer node.Forget(1)
		}
		return out.AddDirEntry(entry)
	}))
}

func (o *FS) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return o.status(o.list(in, func(entry fuse.DirEntry, node *folder.Node, attr folder.Attr) bool {
		room := out.AddDirLookupEntry(entry)
		if node != nil && room != nil {
			fillEntry(room, node, attr)
		} else if node != nil {
			node.Forget(1)
		}
		return room != nil
	}))
}

// list hands out entries from the request's offset, which is the real directory's,
// until add has no more room. Each is looked up, since a stub has to show as a file.
// The kernel sends one such request at a time for a handle.
func (o *FS) list(in *fuse.ReadIn, add func(fuse.DirEntry, *folder.Node, folder.Attr) bool) error {
	h := o.handle(in.Fh)
	fd := int(h.File().Fd())
	if _, err := unix.Seek(fd, int64(in.Offset), io.SeekStart); err != nil {
		return err
	}
	buffer := make([]byte, 4096)
	for added := false; ; {
		size, err := unix.Getdents(fd, buffer)
		if err != nil && !added {
			return err
		} else if err != nil || size == 0 {
			return nil
		}
		for rest := buffer[:size]; len(rest) > 0; {
			var entry fuse.DirEntry
			rest = rest[entry.Parse(rest):]
			if in.NodeId == folder.RootNumber && entry.Name == folder.Reserved {
				continue
			}
			node, attr, err := lookUpEntry(h.Node, entry.Name)
			if errors.Is(err, unix.ENOENT) {
				continue
			} else if err == nil {
				entry.Ino, entry.Mode = attr.Ino, attr.Mode
			} else if entry.Name != ".." {
				entry.Mode = 0 // the type is unknown, and stat will say why
			}
			if !add(entry, node, attr) {
				return nil
			}
			added = true
		}
	}
}

func lookUpEntry(dir *folder.Node, name string) (*folder.Node, folder.Attr, error) {
	if name == "." {
		attr, err := dir.Attr()
		return nil, attr, err
	}
	return dir.Lookup(name)
}
