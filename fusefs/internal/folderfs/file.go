//go:build linux

package folderfs

import (
	"bytes"
	"os"
	"strconv"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/folder"
	"tensorfs/store/handover"
)

// handle is an open file or directory.
type handle struct {
	*folder.Handle
	opener fuse.Caller
}

func (n node) Open(c *nodefs.Call, in *fuse.OpenIn) (opened nodefs.Opened, err error) {
	if in.Mode&fuse.OPEN_KILL_SUIDGID != 0 {
		if err := dropPrivileges(n.Node); err != nil {
			return opened, err
		}
	}
	open := func() error {
		h, err := n.Node.Open(int(in.Flags))
		if err == nil {
			opened = answerOpen(c, h, in.Flags)
		}
		return err
	}
	if in.Flags&(unix.O_ACCMODE|unix.O_TRUNC) == unix.O_RDWR {
		err = plainFor(c.Caller(), n.Node, folder.Whole, open)
	} else {
		err = open()
	}
	return opened, err
}

func answerOpen(c *nodefs.Call, h *folder.Handle, flags uint32) nodefs.Opened {
	caller, file := c.Caller(), h.File()
	opened := nodefs.Opened{File: &handle{h, caller}, Flags: fuse.FOPEN_NOFLUSH}
	if file != nil {
		opened.Backing, opened.AsCaller = file, func(step func() error) error { return asCaller(caller, step) }
	}
	switch {
	case flags&unix.O_ACCMODE == unix.O_WRONLY:
		opened.Flags |= fuse.FOPEN_DIRECT_IO // it cannot be mapped, and the real file's cache is enough
	case file == nil:
		opened.Flags |= fuse.FOPEN_KEEP_CACHE
	case flags&(unix.O_ACCMODE|unix.O_APPEND) == unix.O_RDWR|unix.O_APPEND && c.KernelCan(fuse.CAP_DIRECT_IO_ALLOW_MMAP):
		opened.Flags = fuse.FOPEN_DIRECT_IO // the cache would split an append, and keep it at the wrong offset
	default:
		opened.Flags = 0 // closing writes out what a mapping has changed
	}
	return opened
}

func (h *handle) Describe() (handover.Record, int) {
	return handover.Record{}.Bool(h.Writes()).Uint(uint64(h.opener.Uid)).Uint(uint64(h.opener.Gid)), h.Descriptor()
}

func (h *handle) Read(_ *nodefs.Call, dest []byte, offset int64) ([][]byte, func(), error) {
	return h.LendAt(dest, offset)
}

func (h *handle) Write(c *nodefs.Call, in *fuse.WriteIn, data []byte) (n int, err error) {
	caller, flags := in.Caller, syncFlags(in.Flags)
	if in.WriteFlags&fuse.WRITE_CACHE != 0 {
		caller = h.opener // the kernel writes out a mapping in its own name
	} else if in.Flags&unix.O_APPEND != 0 {
		flags |= unix.RWF_APPEND // the kernel's offset misses what has been appended beneath the mount
	}
	if in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 && os.Geteuid() == 0 {
		if err := dropPrivileges(h.Node); err != nil {
			return 0, err
		}
	}
	err = writeFor(caller, h, func(fd int) error {
		if flags&unix.RWF_APPEND != 0 {
			if n = appendedBefore(c, fd, data); n == len(data) {
				return unix.Fdatasync(fd) // the first try may have owed that
			}
		}
		// One call, since a short write has to be reported as such.
		more, err := unix.Pwritev2(fd, [][]byte{data[n:]}, int64(in.Offset), flags)
		if n += max(more, 0); n > 0 {
			return nil
		}
		return err
	})
	return n, err
}

// appendedBefore returns how much of data an earlier try has appended. Until
// that is answered, the kernel lets nobody else write to the file through the mount.
func appendedBefore(c *nodefs.Call, fd int, data []byte) int {
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil {
		return 0
	}
	if start, noted := c.Noted(); noted && stat.Size > int64(start) {
		n := int(min(stat.Size-int64(start), int64(len(data))))
		if !differs(fd, data[:n], int64(start)) {
			return n
		}
	}
	c.Note(uint64(stat.Size))
	return 0
}

// differs tells what was appended beneath the mount from our own, unless the file cannot be read.
func differs(fd int, data []byte, offset int64) bool {
	file, err := os.Open("/proc/self/fd/" + strconv.Itoa(fd))
	if err != nil {
		return false
	}
	defer file.Close()
	found := make([]byte, len(data))
	_, err = file.ReadAt(found, offset)
	return err == nil && !bytes.Equal(found, data)
}

// syncFlags carries out O_SYNC and O_DSYNC, which for direct I/O the kernel only passes on.
func syncFlags(openFlags uint32) int {
	switch {
	case openFlags&unix.O_SYNC == unix.O_SYNC:
		return unix.RWF_SYNC
	case openFlags&unix.O_DSYNC != 0:
		return unix.RWF_DSYNC
	}
	return 0
}

func (h *handle) Fallocate(_ *nodefs.Call, in *fuse.FallocateIn) error {
	return writeFor(in.Caller, h, func(fd int) error {
		return unix.Fallocate(fd, in.Mode, int64(in.Offset), int64(in.Length))
	})
}

func (h *handle) Flush() error { return nil }

func (h *handle) Sync(onlyData bool) error {
	switch file := h.File(); {
	case file == nil:
		return nil // what is absorbed has been committed
	case onlyData:
		return unix.Fdatasync(int(file.Fd()))
	default:
		return file.Sync()
	}
}

// Seek shows no holes in an absorbed file.
func (h *handle) Seek(offset int64, whence int) (int64, error) {
	if file := h.File(); file != nil {
		return unix.Seek(int(file.Fd()), offset, whence)
	}
	attr, err := h.Node.Attr()
	if err != nil {
		return 0, err
	}
	return nodefs.SeekWithoutHoles(attr.Size, offset, whence)
}
