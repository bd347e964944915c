// Package disk is the one way a store touches its files, so that a test can
// watch or fail every operation.
package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"tensorfs/store/atomicfile"
)

// Verb names a kind of operation.
type Verb string

// The operations that a Hook sees.
const (
	Create Verb = "create"
	Write  Verb = "write"
	Sync   Verb = "sync" // of a file or a directory
	Mkdir  Verb = "mkdir"
	Rename Verb = "rename"
	Remove Verb = "remove"
	Shrink Verb = "shrink"
	Open   Verb = "open"
	Read   Verb = "read"
	Stat   Verb = "stat"
	List   Verb = "list"
	Commit Verb = "commit" // of an index transaction
)

// Op is an operation that is about to happen. Its paths are relative to the store.
type Op struct {
	Verb     Verb
	Path, To string
	// Start and End are the range of a Read of part of a file.
	Start, End int64
}

// Hook runs before each operation, and fails it by returning an error.
type Hook func(Op) error

// Disk is a store's directory. Its methods take paths relative to Root.
type Disk struct {
	Root string
	Hook Hook
}

// Path returns the full path of name.
func (d *Disk) Path(name string) string { return filepath.Join(d.Root, name) }

// Announce passes an operation to the hook.
func (d *Disk) Announce(op Op) error {
	if d.Hook == nil {
		return nil
	}
	if err := d.Hook(op); err != nil {
		return &fs.PathError{Op: string(op.Verb), Path: d.Path(op.Path), Err: err}
	}
	return nil
}

// MakeRoot creates the store's directory if need be, and closes it to others.
func (d *Disk) MakeRoot() error {
	if err := d.Announce(Op{Verb: Mkdir, Path: "."}); err != nil {
		return err
	}
	if err := os.MkdirAll(d.Root, 0o700); err != nil {
		return err
	}
	info, err := os.Stat(d.Root)
	if err != nil {
		return err
	}
	if mode := modeIn(info, true); info.Mode()&(fs.ModePerm|fs.ModeSetgid) != mode {
		// A member of a shared store's group may not change its directory.
		if err := os.Chmod(d.Root, mode); err != nil && mode&fs.ModeSetgid == 0 {
			return err
		}
	}
	if err := d.Announce(Op{Verb: Sync, Path: ".."}); err != nil {
		return err
	}
	for dir := d.Root; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		// A parent that we may not read or write is not one that we made.
		if err := syncPath(filepath.Dir(dir)); errors.Is(err, syscall.EIO) {
			return err
		}
	}
	return nil
}

// modeIn is the mode of a new file or directory in the store at root: private,
// unless root is setgid.
func modeIn(root fs.FileInfo, dir bool) fs.FileMode {
	shared := root.Mode()&fs.ModeSetgid != 0
	switch {
	case dir && shared:
		return 0o770 | fs.ModeSetgid
	case dir:
		return 0o700
	case shared:
		return 0o660
	}
	return 0o600
}

// setOwnerAndMode gives a new file the store's mode, whatever the umask,
// and the store's owner, whom root must not lock out.
func (d *Disk) setOwnerAndMode(file *os.File, dir bool) error {
	root, err := os.Stat(d.Root)
	if err != nil {
		return err
	}
	if owner := root.Sys().(*syscall.Stat_t); os.Geteuid() == 0 && (owner.Uid != 0 || owner.Gid != 0) {
		if err := file.Chown(int(owner.Uid), int(owner.Gid)); err != nil {
			return err
		}
	}
	return file.Chmod(modeIn(root, dir))
}

// Mkdir creates a directory unless it exists.
func (d *Disk) Mkdir(name string) error {
	if err := d.Announce(Op{Verb: Mkdir, Path: name}); err != nil {
		return err
	}
	if err := os.Mkdir(d.Path(name), 0o770); errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	dir, err := os.OpenFile(d.Path(name), os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	return d.setOwnerAndMode(dir, true)
}

// Rename moves a file, replacing any at the new name.
func (d *Disk) Rename(from, to string) error {
	if err := d.Announce(Op{Verb: Rename, Path: from, To: to}); err != nil {
		return err
	}
	return os.Rename(d.Path(from), d.Path(to))
}

// Remove deletes a file or a whole directory, if it exists.
func (d *Disk) Remove(name string) error {
	if err := d.Announce(Op{Verb: Remove, Path: name}); err != nil {
		return err
	}
	return os.RemoveAll(d.Path(name))
}

// Shrink cuts a file down to size.
func (d *Disk) Shrink(name string, size int64) error {
	if err := d.Announce(Op{Verb: Shrink, Path: name}); err != nil {
		return err
	}
	file, err := os.OpenFile(d.Path(name), os.O_WRONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(size), file.Close())
}

// Renew sets a file's times to now, which anyone may who can write to it.
func (d *Disk) Renew(name string) error {
	if err := d.Announce(Op{Verb: Write, Path: name}); err != nil {
		return err
	}
	return os.NewSyscallError("renewing "+name, unix.UtimesNanoAt(unix.AT_FDCWD, d.Path(name), nil, unix.AT_SYMLINK_NOFOLLOW))
}

// Sync makes a file's bytes, or a directory's entries, durable.
func (d *Disk) Sync(name string) error {
	if err := d.Announce(Op{Verb: Sync, Path: name}); err != nil {
		return err
	}
	return syncPath(d.Path(name))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

// Stat describes a file.
func (d *Disk) Stat(name string) (fs.FileInfo, error) {
	if err := d.Announce(Op{Verb: Stat, Path: name}); err != nil {
		return nil, err
	}
	return os.Stat(d.Path(name))
}

// Exists tells a file that is absent from one that cannot be looked at.
func (d *Disk) Exists(name string) (bool, error) {
	_, err := d.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// SizeOf returns a file's length; a missing one has none.
func (d *Disk) SizeOf(name string) (int64, error) {
	info, err := d.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// List returns a directory's entries in order; a missing one has none.
func (d *Disk) List(name string) ([]fs.DirEntry, error) {
	if err := d.Announce(Op{Verb: List, Path: name}); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(d.Path(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

// ReadFile returns a small file's content.
func (d *Disk) ReadFile(name string) ([]byte, error) {
	if err := d.Announce(Op{Verb: Read, Path: name}); err != nil {
		return nil, err
	}
	return os.ReadFile(d.Path(name))
}

// WriteFile makes name appear whole and durably, by way of the new file temp.
func (d *Disk) WriteFile(name, temp string, data []byte) error {
	err := atomicfile.Write(d, name, temp, func(file *File) error {
		_, err := file.Write(data)
		return err
	})
	if err != nil {
		return err
	}
	return d.Sync(filepath.Dir(name))
}

// IsFull reports whether err says that the disk or a quota is full.
func IsFull(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// IsReadOnly reports whether err says that the store may not be written.
func IsReadOnly(err error) bool {
	return errors.Is(err, syscall.EROFS) || errors.Is(err, fs.ErrPermission)
}
