//go:build linux

package viewfs

import (
	"io"
	"io/fs"
	"path"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
)

// writableFile is what the layer opens for writing.
type writableFile interface {
	fs.File
	io.WriterAt
	Truncate(size int64) error
	Chmod(fs.FileMode) error
	SetModTime(time.Time) error
	Sync() error
}

// layerHandle is an open layerFile.
type layerHandle struct {
	node     *layerFile
	file     fs.File
	writable writableFile // the same file, if it is open for writing
	// isBorrowed is set if another handle has opened the file.
	isBorrowed bool
	unsynced   atomic.Bool
}

var _ nodefs.WritableFile = (*layerHandle)(nil)

// attach takes over file. If the node is open with other content, as when the
// path has just been replaced, a reader gets that content and a writer gets nil.
func (f *layerFile) attach(file fs.File, info fs.FileInfo, writing bool) *layerHandle {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.handles) > 0 && f.content != contentOf(info) {
		if _ = file.Close(); writing {
			return nil
		}
		return f.borrow()
	}
	h := &layerHandle{node: f, file: file}
	if writing {
		h.writable = file.(writableFile)
	}
	f.handles, f.content = append(f.handles, h), contentOf(info)
	return h
}

// borrow needs f.mu.
func (f *layerFile) borrow() *layerHandle {
	h := &layerHandle{node: f, file: f.handles[0].file, isBorrowed: true}
	f.handles = append(f.handles, h)
	return h
}

func (h *layerHandle) Describe() (handover.Record, int) {
	description, fd := h.node.tree.layer.Describe(h.file)
	return handover.Record{}.Bool(h.writable != nil).Bool(h.isBorrowed).Text(string(description)), fd
}

// reopen runs before any request.
func (f *layerFile) reopen(fields *handover.Fields, fd int) (nodefs.Handle, error) {
	writing, isBorrowed := fields.Bool(), fields.Bool()
	if isBorrowed && len(f.handles) > 0 { // closing a file of its own would end the lender's flock
		_ = syscall.Close(fd)
		return f.borrow(), nil
	}
	file, err := f.tree.layer.Reopen(f.name(), fields.Record(), fd)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	h := f.attach(file, info, writing)
	if h == nil {
		return nil, syscall.ESTALE
	}
	h.unsynced.Store(writing)
	return h, nil
}

func (h *layerHandle) Read(c *nodefs.Call, dest []byte, offset int64) ([][]byte, func(), error) {
	t := h.node.tree
	t.expectWait(c)
	n, err := h.file.(io.ReaderAt).ReadAt(dest, offset)
	if err != nil && err != io.EOF { // not errors.Is: damage may wrap the end of a pack
		t.Log.Error("read failed", "path", path.Join(t.layerPath, h.node.name()), "offset", offset, "error", err)
		return nil, nil, syscall.EIO
	}
	return [][]byte{dest[:n]}, func() {}, nil
}

func (h *layerHandle) Write(_ *nodefs.Call, in *fuse.WriteIn, data []byte) (int, error) {
	if h.writable == nil {
		return 0, syscall.EBADF
	}
	h.unsynced.Store(true)
	n, err := h.writable.WriteAt(data, int64(in.Offset))
	return n, h.node.tree.layerErrno("write", h.node.name(), err)
}

// Flush syncs, so that a marker written after a file cannot outlast its bytes in a power cut.
func (h *layerHandle) Flush() error {
	if !h.unsynced.Swap(false) {
		return nil
	}
	return h.Sync(false)
}

func (h *layerHandle) Sync(bool) error {
	if h.writable == nil {
		return nil
	}
	return h.node.tree.layerErrno("sync", h.node.name(), h.writable.Sync())
}

func (h *layerHandle) Close() {
	f := h.node
	f.mu.Lock()
	f.handles = slices.DeleteFunc(f.handles, func(other *layerHandle) bool { return other == h })
	isShared := slices.ContainsFunc(f.handles, func(other *layerHandle) bool { return other.file == h.file })
	if f.mu.Unlock(); !isShared {
		_ = h.file.Close() // the kernel takes no error here
	}
}
