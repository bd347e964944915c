// Package atomicfile makes a file appear whole or not at all, also after a power cut.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
)

// File is a new file that is open for writing.
type File interface {
	Sync() error
	Close() error
}

// Disk has the file operations of a write. Create fails if the name exists.
type Disk[F File] interface {
	Create(name string) (F, error)
	Rename(from, to string) error
	Remove(name string) error
}

// Write has fill write the new file temp, syncs that, and renames it to name.
// The new name is durable only once the caller has synced its directory.
func Write[F File](disk Disk[F], name, temp string, fill func(F) error) error {
	file, err := disk.Create(temp)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = disk.Rename(temp, name)
	}
	if err != nil {
		_ = disk.Remove(temp)
	}
	return err
}

// OS is the Disk of package os. It creates files with Mode, less the umask.
type OS struct{ Mode fs.FileMode }

// Create makes a new file.
func (o OS) Create(name string) (*os.File, error) {
	return os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, o.Mode)
}

// Rename is os.Rename.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove is os.Remove.
func (OS) Remove(name string) error { return os.Remove(name) }
