package nodefs

import (
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/handover"
)

// handle is a Handle that the kernel has.
type handle struct {
	Handle
	number, node uint64
	// isKept is set if the keeper has a descriptor of it.
	isKept bool
	// opening is nil for a directory.
	opening *opening
	// writesAround is set if the kernel writes to its backing file without asking.
	writesAround bool
}

// lost stands for a Handle that could not be opened again.
type lost struct{}

func (lost) Describe() (handover.Record, int) { return nil, handover.NoFile }
func (lost) Sync(bool) error                  { return syscall.EIO }
func (lost) Close()                           {}

// handle returns nil for a number that it does not know.
func (s *Server) handle(number uint64) *handle {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.handles[number]
}

// as returns the Handle with that number, if it is a T.
func as[T any](s *Server, number uint64) (t T, ok bool) {
	if h := s.handle(number); h != nil {
		t, ok = h.Handle.(T)
	}
	return t, ok
}

// add gives h its number.
func (a *answerer) add(h *handle) uint64 {
	description, fd := h.Describe()
	a.mu.Lock()
	a.lastHandle++
	h.number, h.isKept = a.lastHandle, fd != handover.NoFile
	a.handles[h.number] = h
	a.mu.Unlock()
	if a.state == nil {
		return h.number
	}
	if h.isKept {
		a.state.Keep(handover.Handle, h.number, fd)
	}
	record := handover.Record{}.Uint(h.node).Text(string(description)).Bool(h.opening != nil)
	if o := h.opening; o != nil {
		record = record.Uint(uint64(o.backing)).Uint(uint64(o.user)).Bool(h.writesAround)
	}
	a.change(handover.Handle, h.number, record)
	return h.number
}

func (s *Server) reopenHandles() {
	for _, number := range s.state.RecordIDs(handover.Handle) {
		fields, fd := s.state.Record(handover.Handle, number).Fields(), s.state.Take(handover.Handle, number)
		h := &handle{number: number, node: fields.Uint(), isKept: fd != handover.NoFile}
		description, isFile := fields.Record(), fields.Bool()
		if isFile {
			h.opening = s.rejoin(h.node, int32(fields.Uint()), uint32(fields.Uint()))
			h.writesAround = fields.Bool()
		}
		node, err := s.tree.Node(h.node), error(syscall.ESTALE)
		if _, isLister := node.(Lister); isLister && !isFile {
			h.Handle, err = resumeListing(s.state.Record(handover.Listing, number)), nil
		} else if node != nil {
			h.Handle, err = s.tree.Reopen(node, description, fd)
		}
		if err != nil {
			s.log.Error("an open file is lost", "error", err)
			h.Handle = lost{}
		}
		s.handles[number], s.lastHandle = h, number
	}
	// The keeper must not be told to drop a stray file after a new handle has got its number.
	for _, stray := range s.state.FileIDs(handover.Handle) {
		s.lastHandle = max(s.lastHandle, stray)
	}
}

func (a *answerer) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	return a.on(in.NodeId, func(node Node) error {
		opened, err := node.Open(a.call, in)
		if err == nil {
			a.register(node, opened, in.Flags, out)
		}
		return err
	})
}

func (a *answerer) Release(_ <-chan struct{}, in *fuse.ReleaseIn) { a.ReleaseDir(in) }

func (a *answerer) ReleaseDir(in *fuse.ReleaseIn) {
	if a.released = a.handle(in.Fh); a.released == nil {
		return
	}
	a.change(handover.Handle, in.Fh, nil)
	if _, ok := a.released.Handle.(*listing); ok {
		a.change(handover.Listing, in.Fh, nil)
	}
}

func (s *Server) close(h *handle) {
	s.mu.Lock()
	delete(s.handles, h.number)
	s.leave(h)
	s.mu.Unlock()
	if h.isKept {
		s.state.Drop(handover.Handle, h.number)
	}
	h.Close()
}

func (a *answerer) read() {
	c := a.call
	in := (*fuse.ReadIn)(unsafe.Pointer(c.Header()))
	file, ok := as[File](a.Server, in.Fh)
	if !ok {
		c.ReplyWith(syscall.EIO)
		return
	}
	parts, done, err := file.Read(c, c.Out()[:in.Size], int64(in.Offset))
	if err != nil {
		c.ReplyWith(syscall.Errno(a.status(err)))
		return
	}
	defer done()
	c.ReplyWith(0, parts...)
}

func (a *answerer) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	file, ok := as[WritableFile](a.Server, in.Fh)
	if !ok {
		return 0, fuse.EIO
	}
	n, err := file.Write(a.call, in, data)
	return uint32(max(n, 0)), a.status(err)
}

func (a *answerer) Flush(_ <-chan struct{}, in *fuse.FlushIn) fuse.Status {
	if file, ok := as[WritableFile](a.Server, in.Fh); ok {
		return a.status(file.Flush())
	}
	return fuse.OK
}

func (a *answerer) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	const onlyData = 1
	if h := a.handle(in.Fh); h != nil {
		return a.status(h.Sync(in.FsyncFlags&onlyData != 0))
	}
	return fuse.EIO
}

func (a *answerer) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return a.Fsync(cancel, in)
}

// Ioctl does not leave it at ENOSYS, which older kernels pass on to the program.
func (a *answerer) Ioctl(<-chan struct{}, *fuse.IoctlIn, []byte, *fuse.IoctlOut, []byte) fuse.Status {
	return fuse.Status(syscall.ENOTTY)
}

func (a *answerer) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	if file, ok := as[SparseFile](a.Server, in.Fh); ok {
		return a.status(file.Fallocate(a.call, in))
	}
	return fuse.ENOTSUP
}

func (a *answerer) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	if file, ok := as[SparseFile](a.Server, in.Fh); ok {
		offset, err := file.Seek(int64(in.Offset), int(in.Whence))
		out.Offset = uint64(offset)
		return a.status(err)
	}
	return a.on(in.NodeId, func(node Node) error {
		attr, err := node.Attr(a.call)
		if err != nil {
			return err
		}
		offset, err := SeekWithoutHoles(int64(attr.Size), int64(in.Offset), int(in.Whence))
		out.Offset = uint64(offset)
		return err
	})
}

// SeekWithoutHoles is SparseFile.Seek for a file that is all data.
func SeekWithoutHoles(size, offset int64, whence int) (int64, error) {
	const seekHole = 4
	switch {
	case offset < 0 || offset >= size:
		return 0, syscall.ENXIO
	case whence == seekHole:
		return size, nil
	}
	return offset, nil
}
