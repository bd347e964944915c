//go:build linux

package viewfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/zeebo/blake3"

	"tensorfs/fusefs/internal/nodefs"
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

func (f *layerFile) canShow(info fs.FileInfo) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.layerNode.canShow(info) && (len(f.handles) == 0 || f.content == contentOf(info))
}

func (f *layerFile) Open(c *nodefs.Call, in *fuse.OpenIn) (opened nodefs.Opened, err error) {
	t, writing := f.tree, in.Flags&syscall.O_ACCMODE != syscall.O_RDONLY
	t.expectWait(c)
	var file fs.File
	if writing {
		file, err = t.layer.OpenFile(f.name(), int(in.Flags)&os.O_TRUNC, 0, int(c.Caller().Pid))
	} else {
		file, err = t.layer.Open(f.name())
	}
	// On ESTALE the kernel looks the path up again, and creates it if it was asked to.
	if err = t.layerErrno("open", f.name(), err); errors.Is(err, syscall.ENOENT) {
		return opened, syscall.ESTALE
	} else if err != nil {
		return opened, err
	}
	info, err := file.Stat()
	if err == nil && t.VerifyOnOpen {
		err = verifyStored(file, info)
	}
	if err != nil {
		_ = file.Close()
		return opened, t.layerErrno("open", f.name(), err)
	}
	if h := f.attach(file, info, writing); h != nil {
		return nodefs.Opened{File: h}, nil
	}
	return opened, syscall.ESTALE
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
	return f.tree.layer.Lstat(f.name())
}

func (f *layerFile) Attr(c *nodefs.Call) (nodefs.Attr, error) {
	f.tree.expectWait(c)
	info, err := f.stat()
	if err != nil {
		return nodefs.Attr{}, f.tree.layerErrno("stat", f.name(), err)
	}
	attr := f.tree.layerAttr(f.ino, info)
	if f.isRemoved() {
		attr.Nlink = 0
	}
	return attr, nil
}

// SetAttr keeps a file's size, executable bit and modification time, and accepts the rest.
func (f *layerFile) SetAttr(c *nodefs.Call, in *fuse.SetAttrIn, _ nodefs.Handle) error {
	f.tree.expectWait(c)
	info, err := f.stat()
	if err != nil {
		return f.tree.layerErrno("stat", f.name(), err)
	}
	size, setSize := in.GetSize()
	modTime, setTime := in.GetMTime()
	mode, setMode := in.GetMode()
	setMode = setMode && (fs.FileMode(mode)^info.Mode())&0o100 != 0
	if !info.Mode().IsRegular() || !setSize && !setTime && !setMode {
		return nil
	}
	return f.tree.layerErrno("change", f.name(), f.writing(func(file writableFile) (err error) {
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
	}))
}

// writing runs change on the file as it is open for writing, or opens it so.
func (f *layerFile) writing(change func(writableFile) error) error {
	f.mu.Lock()
	if i := slices.IndexFunc(f.handles, func(h *layerHandle) bool { return h.writable != nil }); i >= 0 {
		defer f.mu.Unlock()
		return change(f.handles[i].writable)
	}
	f.mu.Unlock()
	if f.isRemoved() {
		return syscall.ENOENT
	}
	file, err := f.tree.layer.OpenFile(f.name(), 0, 0, 0)
	if err != nil {
		return err
	}
	return errors.Join(change(file.(writableFile)), file.Close())
}

func (f *layerFile) Readlink() (string, error) {
	target, err := f.tree.layer.ReadLink(f.name())
	return target, f.tree.layerErrno("readlink", f.name(), err)
}

// Getxattr lists no name: a list that grew as a file was stored would fail a reader.
func (f *layerFile) Getxattr(name string, dest []byte) (int, error) {
	if name == idAttribute {
		if info, err := f.stat(); err == nil {
			if id, stored := info.Sys().(store.ID); stored {
				return nodefs.AnswerXattr(dest, id.String())
			}
		}
	}
	return f.counted.Getxattr(name, dest)
}
