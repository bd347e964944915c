//go:build linux

package viewfs

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/blake3"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store"
	"tensorfs/store/handover"
	"tensorfs/store/view"
)

const idAttribute = "user.tensorfs.id"

// fileNode is one content at one path: a file or a link.
type fileNode struct {
	counted
	path string
	id   identity
	warm string // the path of a plain copy, if any
	node atomic.Pointer[view.Node]
}

func (t *Tree) newFile(path string, id identity, warm string, node *view.Node) *fileNode {
	f := &fileNode{counted: counted{tree: t}, path: path, id: id, warm: warm}
	f.node.Store(node)
	return f
}

func (f *fileNode) record() handover.Record {
	record := handover.Record{}.Uint(fileKind).Text(f.path).Uint(f.id.ino).Uint(f.id.rest)
	return record.Text(f.warm).Text(string(f.node.Load().Describe()))
}

func (f *fileNode) index()   { f.tree.shown[f.id] = f }
func (f *fileNode) unindex() { delete(f.tree.shown, f.id) }

func (f *fileNode) Attr(*nodefs.Call) (nodefs.Attr, error) {
	return f.tree.viewAttr(f.id.ino, f.node.Load()), nil
}

func (f *fileNode) Access(mask uint32) error {
	switch {
	case mask&unix.W_OK != 0:
		return syscall.EROFS
	case mask&unix.X_OK != 0 && f.node.Load().Mode()&0o100 == 0:
		return syscall.EACCES
	}
	return nil
}

func (f *fileNode) Readlink() (string, error) { return f.node.Load().Target(), nil }

func (f *fileNode) Getxattr(name string, dest []byte) (int, error) {
	switch id, stored := f.node.Load().ID(); {
	case stored && name == "":
		return nodefs.AnswerXattr(dest, idAttribute+"\x00")
	case stored && name == idAttribute:
		return nodefs.AnswerXattr(dest, id.String())
	}
	return f.counted.Getxattr(name, dest)
}

func (f *fileNode) Open(c *nodefs.Call, in *fuse.OpenIn) (opened nodefs.Opened, err error) {
	if in.Flags&syscall.O_ACCMODE != syscall.O_RDONLY || in.Flags&syscall.O_TRUNC != 0 {
		return opened, syscall.EROFS
	}
	node := f.node.Load()
	file, err := f.openInterruptibly(c, node)
	if errors.Is(err, fs.ErrNotExist) && !errors.Is(err, store.ErrDamaged) {
		return opened, syscall.ESTALE // the kernel looks the path up again
	} else if err != nil {
		return opened, f.tree.errno("open", f.path, err)
	}
	// Should the caller go, the check is left with a closed file, and at worst fails.
	if _, err := interruptibly(c, f.tree, func() (any, error) { return nil, f.check(node, file) }, nil); err != nil {
		_ = file.Close()
		return opened, f.tree.errno("open", f.path, err)
	}
	opened = nodefs.Opened{File: &handle{node: f, opened: node, file: file}, Flags: fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH}
	if plain, isWarm := file.(*store.WarmFile); isWarm {
		opened.Backing = plain
	}
	return opened, nil
}

func (f *fileNode) openInterruptibly(c *nodefs.Call, node *view.Node) (view.File, error) {
	discard := func(file view.File) { _ = file.Close() }
	if f.warm == "" {
		return interruptibly(c, f.tree, node.Open, discard)
	}
	c.MayWait() // on any mount, this may read the whole copy
	return nodefs.UntilSignal(c, nodefs.AsksToEnd, func() (view.File, error) { return f.openWarm(node) }, discard)
}

// openWarm fails with fs.ErrNotExist for a copy that is gone or damaged. The kernel
// then looks the path up again, and gets a node that reads the packs.
func (f *fileNode) openWarm(node *view.Node) (view.File, error) {
	file, err := node.Open()
	if err != nil {
		return nil, err
	}
	id, _ := node.ID()
	plain, err := f.tree.view.Store().OpenWarm(id, file.(*store.File))
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return plain, nil
}

// extent is a range of a file.
type extent struct{ offset, size int64 }

// check fails a file that has failed a read, until that range reads again.
func (f *fileNode) check(node *view.Node, file view.File) error {
	if failure, failed := f.tree.failures.Load(node.Fingerprint()); failed {
		at := failure.(extent)
		if _, err := io.Copy(io.Discard, io.NewSectionReader(file, at.offset, at.size)); err != nil {
			return err
		}
		f.tree.failures.Delete(node.Fingerprint())
	}
	if !f.tree.VerifyOnOpen {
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
