//go:build linux

package folderfs

import (
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// statusNode is the unlisted file through which commands ask the mount.
const statusNode = math.MaxInt64

func statusAttr() fuse.Attr {
	return fuse.Attr{Ino: statusNode, Mode: syscall.S_IFREG | 0o400, Nlink: 1, Owner: *fuse.CurrentOwner()}
}

func (o *FS) openStatus(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) error {
	if in.Flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		return syscall.EPERM
	}
	text, err := o.folder.Answer(int(in.Flags), cancel)
	if err != nil {
		return err
	}
	out.Fh, out.OpenFlags = o.addHandle(&handle{text: text}), fuse.FOPEN_DIRECT_IO
	return nil
}
