//go:build linux

package viewfs

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"syscall"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store"
)

// errno returns what the program is to see of err, and logs what the number cannot say.
func (t *Tree) errno(op, path string, err error) error {
	if errors.Is(err, nodefs.ErrInterrupted) {
		return nodefs.ErrInterrupted
	}
	_, ownFile := errors.AsType[*fs.PathError](err)
	if errors.Is(err, fs.ErrNotExist) && !ownFile && !errors.Is(err, store.ErrDamaged) {
		return syscall.ENOENT
	}
	t.Log.Error(op+" failed", "path", path, "error", err)
	return syscall.EIO
}

// passedOn are the errors that a writer should see as they are.
var passedOn = []syscall.Errno{
	syscall.ENOENT, syscall.EEXIST, syscall.ENOTEMPTY, syscall.EISDIR, syscall.ENOTDIR, syscall.EXDEV, syscall.EINVAL,
	syscall.ENAMETOOLONG, syscall.ESTALE, syscall.EROFS, syscall.EPERM, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG,
}

// layerErrno is errno for the layer. err may be nil.
func (t *Tree) layerErrno(op, name string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && slices.Contains(passedOn, errno) && !errors.Is(err, store.ErrDamaged) {
		return errno
	}
	return t.errno(op, path.Join(t.layerPath, name), err)
}
