//go:build linux

package folderfs

import (
	"os"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/store/folder"
)

// handle is an open file or directory, or with only text the open status file.
type handle struct {
	*folder.Handle
	text   []byte
	opener fuse.Caller
}

// opening is the time for which a file has handles. The kernel gives EIO unless
// all of them pass through to one backing file, or none does. So the first decides.
type opening struct {
	handles int
	backing int32 // 0 without passthrough
	// user is the one on whose account the kernel writes to the backing file.
	user uint32
}

func (o *FS) handle(number uint64) *handle {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.handles[number]
}

func (o *FS) addHandle(h *handle) uint64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.lastHandle++
	o.handles[o.lastHandle] = h
	return o.lastHandle
}

func (o *FS) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if in.NodeId == statusNode {
		return o.status(o.openStatus(cancel, in, out))
	}
	return o.on(in.NodeId, func(node *folder.Node) error {
		if in.Mode&fuse.OPEN_KILL_SUIDGID != 0 {
			if err := dropPrivileges(node); err != nil {
				return err
			}
		}
		open := func() error {
			h, err := node.Open(int(in.Flags))
			if err == nil {
				o.register(h, in.Caller, in.Flags, out)
			}
			return err
		}
		if in.Flags&(unix.O_ACCMODE|unix.O_TRUNC) == unix.O_RDWR {
			return plainFor(in.Caller, node, folder.Whole, open)
		}
		return open()
	})
}

// register answers the open of a file.
func (o *FS) register(h *folder.Handle, caller fuse.Caller, flags uint32, out *fuse.OpenOut) {
	out.Fh, out.OpenFlags = o.addHandle(&handle{Handle: h, opener: caller}), fuse.FOPEN_NOFLUSH
	file := h.File()
	o.mu.Lock()
	defer o.mu.Unlock()
	open := o.opened[h.Node.Number]
	if open == nil {
		open = &opening{backing: o.backingOf(file, caller), user: caller.Uid}
		o.opened[h.Node.Number] = open
	}
	open.handles++
	switch {
	case open.backing != 0:
		out.BackingID = open.backing
		out.OpenFlags |= fuse.FOPEN_PASSTHROUGH
		if caller.Uid != open.user && flags&unix.O_ACCMODE != unix.O_RDONLY {
			out.OpenFlags |= fuse.FOPEN_DIRECT_IO // its writes come here, and only mappings pass through
		}
	case flags&unix.O_ACCMODE == unix.O_WRONLY:
		out.OpenFlags |= fuse.FOPEN_DIRECT_IO // it cannot be mapped, and the real file's cache is enough
	case file == nil:
		out.OpenFlags |= fuse.FOPEN_KEEP_CACHE
	case flags&(unix.O_ACCMODE|unix.O_APPEND) == unix.O_RDWR|unix.O_APPEND && o.canMapDirect():
		out.OpenFlags = fuse.FOPEN_DIRECT_IO // the cache would split an append, and keep it at the wrong offset
	default:
		out.OpenFlags = 0 // closing writes out what a mapping has changed
	}
}

// canMapDirect is true from Linux 6.6.
func (o *FS) canMapDirect() bool {
	return o.server.KernelSettings().Flags64()&fuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
}

// backingOf needs o.mu. The kernel writes to a backing file with the rights of whoever has registered it.
func (o *FS) backingOf(file *os.File, caller fuse.Caller) (id int32) {
	if file == nil || o.noPassthrough {
		return 0
	}
	_ = asCaller(caller, func() error { // without passthrough the file is served here
		registered, errno := o.server.RegisterBackingFd(&fuse.BackingMap{Fd: int32(file.Fd())})
		if errno == 0 {
			id = registered
		}
		o.noPassthrough = errno == unix.EPERM || errno == unix.ENOTTY || errno == unix.EOPNOTSUPP
		return nil
	})
	return id
}

func (o *FS) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	o.mu.Lock()
	if open := o.opened[in.NodeId]; open != nil {
		if open.handles--; open.handles == 0 {
			delete(o.opened, in.NodeId)
			if open.backing != 0 {
				_ = o.server.UnregisterBackingFd(open.backing) // it fails only once the mount has ended
			}
		}
	}
	o.mu.Unlock()
	o.ReleaseDir(in)
}

func (o *FS) Read(_ <-chan struct{}, in *fuse.ReadIn, dest []byte) (fuse.ReadResult, fuse.Status) {
	h, dest := o.handle(in.Fh), dest[:min(len(dest), int(in.Size))]
	if h.Handle == nil {
		rest := h.text[min(in.Offset, uint64(len(h.text))):]
		return fuse.ReadResultData(dest[:copy(dest, rest)]), fuse.OK
	}
	parts, done, err := h.LendAt(dest, int64(in.Offset))
	if err != nil {
		return nil, o.status(err)
	}
	return &lent{fuse.ReadResultVector(parts), parts, done}, fuse.OK
}

// lent is a reply that go-fuse writes without gathering it first.
type lent struct {
	fuse.ReadResult
	parts [][]byte
	done  func()
}

func (l *lent) Slices() ([][]byte, fuse.Status) { return l.parts, fuse.OK }
func (l *lent) Done()                           { l.done() }

func (o *FS) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h, caller, flags := o.handle(in.Fh), in.Caller, syncFlags(in.Flags)
	if in.WriteFlags&fuse.WRITE_CACHE != 0 {
		caller = h.opener // the kernel writes out a mapping in its own name
	} else if in.Flags&unix.O_APPEND != 0 {
		flags |= unix.RWF_APPEND // the kernel's offset misses what has been appended beneath the mount
	}
	if in.WriteFlags&fuse.WRITE_KILL_SUIDGID != 0 && os.Geteuid() == 0 {
		if err := dropPrivileges(h.Node); err != nil {
			return 0, o.status(err)
		}
	}
	var n int
	err := writeFor(caller, h, func(fd int) (err error) {
		// One call, since a short write has to be reported as such.
		n, err = unix.Pwritev2(fd, [][]byte{data}, int64(in.Offset), flags)
		return err
	})
	return uint32(max(n, 0)), o.status(err)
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

func (o *FS) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	return o.status(writeFor(in.Caller, o.handle(in.Fh), func(fd int) error {
		return unix.Fallocate(fd, in.Mode, int64(in.Offset), int64(in.Length))
	}))
}

func (o *FS) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.OK }

func (o *FS) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	h := o.handle(in.Fh)
	if h.Handle == nil || h.File() == nil {
		return fuse.OK // what is absorbed has been committed
	}
	if onlyData := in.FsyncFlags&1 != 0; onlyData {
		return o.status(unix.Fdatasync(int(h.File().Fd())))
	}
	return o.status(h.File().Sync())
}

// Lseek is asked only for data and holes. An absorbed file shows no holes.
func (o *FS) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	h := o.handle(in.Fh)
	if h.Handle == nil {
		return fuse.EINVAL
	}
	if file := h.File(); file != nil {
		offset, err := unix.Seek(int(file.Fd()), int64(in.Offset), int(in.Whence))
		out.Offset = uint64(offset)
		return o.status(err)
	}
	attr, err := h.Node.Attr()
	if err == nil && in.Offset >= uint64(attr.Size) {
		err = unix.ENXIO
	}
	if out.Offset = in.Offset; in.Whence == unix.SEEK_HOLE {
		out.Offset = uint64(attr.Size)
	}
	return o.status(err)
}
