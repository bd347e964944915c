package viewfs

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/blake3"

	"tensorfs/store"
)

// layerFile is a file or link of the layer. Its handles share the kernel's
// pages, so while it has any it stays with their content.
type layerFile struct {
	layerNode

	mu      sync.Mutex
	handles []*layerHandle
	content any
}

var _ interface {
	gofs.NodeOpener
	gofs.NodeGetattrer
	gofs.NodeSetattrer
	gofs.NodeReadlinker
	gofs.NodeGetxattrer
	gofs.NodeListxattrer
} = (*layerFile)(nil)

func (f *layerFile) canShow(info fs.FileInfo) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.handles) == 0 || f.content == contentOf(info)
}

// attach takes over file. If the node is open with other content, as when the
// path has just been replaced, a reader gets that content and a writer gets nil.
func (f *layerFile) attach(file fs.File, info fs.FileInfo, writing bool) *layerHandle {
	f.mu.Lock()
	defer f.mu.Unlock()
	h := &layerHandle{node: f, file: file}
	if len(f.handles) == 0 {
		f.content = contentOf(info)
	} else if f.content != contentOf(info) {
		if _ = file.Close(); writing {
			return nil
		}
		h.file = f.handles[0].file
	}
	if writing {
		h.writable = file.(writableFile)
	}
	f.handles = append(f.handles, h)
	return h
}

func (f *layerFile) Open(ctx context.Context, flags uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	var file fs.File
	var err error
	writing := flags&syscall.O_ACCMODE != syscall.O_RDONLY
	if writing {
		file, err = f.layer.OpenFile(f.name(), int(flags)&os.O_TRUNC, 0, callerOf(ctx))
	} else {
		file, err = f.layer.Open(f.name())
	}
	// On ESTALE the kernel looks the path up again, and creates it if it was asked to.
	if errno := f.layerErrno("open", f.name(), err); errno == syscall.ENOENT {
		return nil, 0, syscall.ESTALE
	} else if errno != 0 {
		return nil, 0, errno
	}
	info, err := file.Stat()
	if err == nil && f.VerifyOnOpen {
		err = verifyStored(file, info)
	}
	if err != nil {
		_ = file.Close()
		return nil, 0, f.layerErrno("open", f.name(), err)
	}
	if h := f.attach(file, info, writing); h != nil {
		return h, 0, 0
	}
	return nil, 0, syscall.ESTALE
}

func verifyStored(file fs.File, info fs.FileInfo) error {
	id, stored := info.Sys().(store.ID)
	if !stored {
		return nil
	}
	hash := blake3.New()
	if _, err := io.Copy(hash, file); err != nil || id == store.ID(hash.Sum(nil)) {
		return err
	}
	return store.ErrDamaged
}

// stat asks an open file if there is one, since the path may lead elsewhere by now.
func (f *layerFile) stat() (fs.FileInfo, error) {
	f.mu.Lock()
	if len(f.handles) > 0 {
		defer f.mu.Unlock()
		return f.handles[0].file.Stat()
	}
	f.mu.Unlock()
	return f.layer.Lstat(f.name())
}

func (f *layerFile) Getattr(_ context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	info, err := f.stat()
	if err != nil {
		return f.layerErrno("stat", f.name(), err)
	}
	if f.fillFromLayer(&out.Attr, info); f.removed.Load() {
		out.Nlink = 0
	}
	return 0
}

// Setattr keeps a file's size, executable bit and modification time, and accepts the rest.
func (f *layerFile) Setattr(ctx context.Context, _ gofs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	info, err := f.stat()
	if err != nil {
		return f.layerErrno("stat", f.name(), err)
	}
	size, setSize := in.GetSize()
	modTime, setTime := in.GetMTime()
	mode, setMode := in.GetMode()
	setMode = setMode && (fs.FileMode(mode)^info.Mode())&0o100 != 0
	if info.Mode().IsRegular() && (setSize || setTime || setMode) {
		if err := f.writing(func(file writableFile) (err error) {
			if setSize {
				err = file.Truncate(int64(size))
			}
			if setMode && err == nil {
				err = file.Chmod(fs.FileMode(mode))
			}
			// Truncating sets the time, and only a file's owner may set it otherwise.
			if setTime && !setSize && err == nil {
				err = file.SetModTime(modTime)
			}
			return err
		}); err != nil {
			return f.layerErrno("change", f.name(), err)
		}
	}
	return f.Getattr(ctx, nil, out)
}

// writing runs change on the file as it is open for writing, or opens it so.
func (f *layerFile) writing(change func(writableFile) error) error {
	f.mu.Lock()
	if i := slices.IndexFunc(f.handles, func(h *layerHandle) bool { return h.writable != nil }); i >= 0 {
		defer f.mu.Unlock()
		return change(f.handles[i].writable)
	}
	f.mu.Unlock()
	if f.removed.Load() {
		return syscall.ENOENT
	}
	file, err := f.layer.OpenFile(f.name(), 0, 0, 0)
	if err != nil {
		return err
	}
	return errors.Join(change(file.(writableFile)), file.Close())
}

func (f *layerFile) Readlink(context.Context) ([]byte, syscall.Errno) {
	target, err := f.layer.ReadLink(f.name())
	return []byte(target), f.layerErrno("readlink", f.name(), err)
}

func (f *layerFile) id() (id store.ID, stored bool) {
	if info, err := f.stat(); err == nil {
		id, stored = info.Sys().(store.ID)
	}
	return id, stored
}

func (f *layerFile) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	if name == idAttribute {
		if id, stored := f.id(); stored {
			return answer(dest, id.String())
		}
	}
	return 0, gofs.ENOATTR
}

// Listxattr names nothing: a list that grew as a file was stored would fail a reader.
func (f *layerFile) Listxattr(context.Context, []byte) (uint32, syscall.Errno) { return 0, 0 }

type layerHandle struct {
	node     *layerFile
	file     fs.File
	writable writableFile // the same file, if it is open for writing
	unsynced atomic.Bool
}

var _ interface {
	gofs.FileReader
	gofs.FileWriter
	gofs.FileFlusher
	gofs.FileFsyncer
	gofs.FileReleaser
} = (*layerHandle)(nil)

func (h *layerHandle) Read(_ context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n, err := h.file.(io.ReaderAt).ReadAt(dest, offset)
	if err != nil && err != io.EOF { // not errors.Is: damage may wrap the end of a pack
		h.node.Log.Error("read failed", "path", h.node.layerPath+"/"+h.node.name(), "offset", offset, "error", err)
		return nil, syscall.EIO
	}
	return fuse.ReadResultData(dest[:n]), 0
}

func (h *layerHandle) Write(_ context.Context, data []byte, offset int64) (uint32, syscall.Errno) {
	if h.writable == nil {
		return 0, syscall.EBADF
	}
	h.unsynced.Store(true)
	n, err := h.writable.WriteAt(data, offset)
	return uint32(n), h.node.layerErrno("write", h.node.name(), err)
}

// Flush syncs, so that a marker written after a file cannot outlast its bytes in a power cut.
func (h *layerHandle) Flush(ctx context.Context) syscall.Errno {
	if !h.unsynced.Swap(false) {
		return 0
	}
	return h.Fsync(ctx, 0)
}

func (h *layerHandle) Fsync(context.Context, uint32) syscall.Errno {
	if h.writable == nil {
		return 0
	}
	return h.node.layerErrno("sync", h.node.name(), h.writable.Sync())
}

func (h *layerHandle) Release(context.Context) syscall.Errno {
	h.node.mu.Lock()
	h.node.handles = slices.DeleteFunc(h.node.handles, func(other *layerHandle) bool { return other == h })
	shared := slices.ContainsFunc(h.node.handles, func(other *layerHandle) bool { return other.file == h.file })
	if h.node.mu.Unlock(); shared {
		return 0
	}
	return gofs.ToErrno(h.file.Close())
}
