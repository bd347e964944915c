//go:build linux

package folderfs

import (
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/folder"
	"tensorfs/store/handover"
)

const statusNumber = math.MaxInt64

// statusNode is the unlisted file through which commands ask the mount.
type statusNode struct{ folder *folder.Folder }

func statusAttr() nodefs.Attr {
	return nodefs.Attr{Attr: fuse.Attr{Ino: statusNumber, Mode: syscall.S_IFREG | 0o400, Nlink: 1, Owner: *fuse.CurrentOwner()}}
}

func (statusNode) Number() uint64                         { return statusNumber }
func (statusNode) Forget(uint64)                          {}
func (statusNode) Attr(*nodefs.Call) (nodefs.Attr, error) { return statusAttr(), nil }
func (statusNode) Access(uint32) error                    { return nil }
func (statusNode) Readlink() (string, error)              { return "", syscall.EINVAL }

func (statusNode) Lookup(*nodefs.Call, string) (nodefs.Entry, error) {
	return nodefs.Entry{}, syscall.ENOTDIR
}

func (statusNode) Getxattr(name string, _ []byte) (int, error) {
	if name == "" {
		return 0, nil
	}
	return 0, syscall.ENODATA
}

func (s statusNode) Open(c *nodefs.Call, in *fuse.OpenIn) (nodefs.Opened, error) {
	if in.Flags&syscall.O_ACCMODE != syscall.O_RDONLY {
		return nodefs.Opened{}, syscall.EPERM
	}
	c.MayWait() // as for a large file that another process absorbs
	text, err := s.folder.Answer(int(in.Flags), c.Interrupted())
	return nodefs.Opened{File: statusFile(text), Flags: fuse.FOPEN_DIRECT_IO}, err
}

type statusFile string

func (f statusFile) Describe() (handover.Record, int) {
	return handover.Record{}.Text(string(f)), handover.NoFile
}

func (statusFile) Sync(bool) error { return nil }
func (statusFile) Close()          {}

func (f statusFile) Read(_ *nodefs.Call, dest []byte, offset int64) ([][]byte, func(), error) {
	rest := f[min(offset, int64(len(f))):]
	return [][]byte{dest[:copy(dest, rest)]}, func() {}, nil
}
