package viewfs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/view"
)

const idAttribute = "user.tensorfs.id"

// fileNode is one content at one path: a file or a link.
type fileNode struct {
	readOnly
	*mount
	path string
	warm string // the path of a plain copy, if any
	node atomic.Pointer[view.Node]
}

var _ interface {
	gofs.NodeOpener
	gofs.NodeGetattrer
	gofs.NodeReadlinker
	gofs.NodeGetxattrer
	gofs.NodeListxattrer
	gofs.NodeStatfser
} = (*fileNode)(nil)

func (m *mount) warmCopy(node *view.Node) string {
	if id, stored := node.ID(); stored {
		return m.tree.Store().WarmCopy(id, node.Size())
	}
	return ""
}

func (f *fileNode) Getattr(_ context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	f.fill(&out.Attr, f.node.Load())
	out.SetTimeout(forever)
	return 0
}

func (f *fileNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno { return f.statfs(out) }

func (f *fileNode) Readlink(context.Context) ([]byte, syscall.Errno) {
	return []byte(f.node.Load().Target()), 0
}

func (f *fileNode) Getxattr(_ context.Context, name string, dest []byte) (uint32, syscall.Errno) {
	id, stored := f.node.Load().ID()
	if !stored || name != idAttribute {
		return 0, gofs.ENOATTR
	}
	return answer(dest, id.String())
}

func (f *fileNode) Listxattr(_ context.Context, dest []byte) (uint32, syscall.Errno) {
	if _, stored := f.node.Load().ID(); !stored {
		return 0, 0
	}
	return answer(dest, idAttribute+"\x00")
}

func answer(dest []byte, text string) (uint32, syscall.Errno) {
	if copy(dest, text) < len(text) {
		return uint32(len(text)), syscall.ERANGE
	}
	return uint32(len(text)), 0
}

func (f *fileNode) Open(ctx context.Context, flags uint32) (gofs.FileHandle, uint32, syscall.Errno) {
	if flags&syscall.O_ACCMODE != syscall.O_RDONLY || flags&syscall.O_TRUNC != 0 {
		return nil, 0, syscall.EROFS
	}
	file, err := f.openInterruptibly(ctx)
	if errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.ErrDamaged) {
		return nil, 0, syscall.ESTALE // the kernel looks the path up again
	} else if err != nil {
		return nil, 0, f.errno("open", f.path, err)
	}
	// Should the caller go, the check is left with a closed file, and at worst fails.
	if _, err := interruptibly(ctx, f.mount, asksToEnd, func() (any, error) { return nil, f.check(file) }, nil); err != nil {
		_ = file.Close()
		return nil, 0, f.errno("open", f.path, err)
	}
	return &handle{f, file}, fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH, 0
}

func (f *fileNode) openInterruptibly(ctx context.Context) (view.File, error) {
	discard := func(file view.File) { _ = file.Close() }
	if f.warm != "" { // on any mount, this may read the whole copy
		return untilSignal(ctx, asksToEnd, f.open, discard)
	}
	return interruptibly(ctx, f.mount, asksToEnd, f.open, discard)
}

// open fails with fs.ErrNotExist for a copy that is gone or damaged. The kernel
// then looks the path up again, and gets a node that reads the packs.
func (f *fileNode) open() (view.File, error) {
	node := f.node.Load()
	file, err := node.Open()
	if err != nil || f.warm == "" {
		return file, err
	}
	id, _ := node.ID()
	plain, err := f.tree.Store().OpenWarm(id, file.(*store.File))
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return plain, nil
}

// extent is a range of a file.
type extent struct{ offset, size int64 }

// check fails a file that has failed a read, until that range reads again.
func (f *fileNode) check(file view.File) error {
	node := f.node.Load()
	if failure, failed := f.failures.Load(node.Fingerprint()); failed {
		at := failure.(extent)
		if _, err := io.Copy(io.Discard, io.NewSectionReader(file, at.offset, at.size)); err != nil {
			return err
		}
		f.failures.Delete(node.Fingerprint())
	}
	if !f.VerifyOnOpen {
		return nil
	}
	hash := blake3.New()
	if _, err := io.CopyBuffer(hash, io.NewSectionReader(file, 0, node.Size()), make([]byte, 1<<20)); err != nil {
		return err
	}
	// An object may be a tensor, whose ID is no plain hash. Reading it has checked each frame.
	plainHash := f.warm != "" || !strings.HasPrefix(f.path, "objects/")
	if id, stored := node.ID(); stored && plainHash && id != store.ID(hash.Sum(nil)) {
		return store.ErrDamaged
	}
	return nil
}

type handle struct {
	node *fileNode
	file view.File
}

var _ interface {
	gofs.FileReader
	gofs.FileReleaser
	gofs.FilePassthroughFder
} = (*handle)(nil)

func (h *handle) Read(ctx context.Context, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	node := h.node.node.Load()
	dest = dest[:max(0, min(int64(len(dest)), node.Size()-offset))]
	result, err := h.read(ctx, dest, offset)
	if errors.Is(err, errInterrupted) {
		return nil, errInterrupted
	} else if err != nil {
		h.node.failures.Store(node.Fingerprint(), extent{offset, int64(len(dest))})
		h.node.Log.Error("read failed", "path", h.node.path, "offset", offset, "error", err)
		return nil, syscall.EIO
	}
	return result, 0
}

func (h *handle) read(ctx context.Context, dest []byte, offset int64) (fuse.ReadResult, error) {
	if !h.node.ShortReadahead {
		return h.readAll(dest, offset)
	}
	// A read that is left behind must not write to dest, which the next request gets.
	own := make([]byte, len(dest))
	read := func() (fuse.ReadResult, error) { return h.readAll(own, offset) }
	// A program that outlived the signal would get SIGBUS in a mapped file.
	return interruptibly(ctx, h.node.mount, fatal, read, fuse.ReadResult.Done)
}

// readAll never gives less than dest, because the kernel would take that for
// the end of the file, and fill in zeros.
func (h *handle) readAll(dest []byte, offset int64) (fuse.ReadResult, error) {
	if file, stored := h.file.(*store.File); stored {
		parts, done, err := file.LendAt(dest, offset)
		return &lent{fuse.ReadResultVector(parts), parts, done}, err
	}
	if n, err := h.file.ReadAt(dest, offset); n < len(dest) {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return fuse.ReadResultData(dest), nil
}

// lent is a reply that go-fuse writes straight from the store's buffers.
type lent struct {
	fuse.ReadResult
	parts [][]byte
	done  func()
}

func (l *lent) Slices() ([][]byte, fuse.Status) { return l.parts, fuse.OK }
func (l *lent) Done()                           { l.done() }

func (h *handle) PassthroughFd() (int, bool) {
	if file, warm := h.file.(*store.WarmFile); warm {
		return int(file.Fd()), true
	}
	return 0, false
}

func (h *handle) Release(context.Context) syscall.Errno { return gofs.ToErrno(h.file.Close()) }
