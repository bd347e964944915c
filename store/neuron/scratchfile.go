package neuron

import (
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// scratchFile is an open file of the scratch layer.
type scratchFile struct {
	*os.File
	// closed, if set, is told when the file has been closed.
	closed func()
}

func (f *scratchFile) Stat() (fs.FileInfo, error) {
	file, err := f.File.Stat()
	if err != nil {
		return nil, err
	}
	return scratchInfo(file), nil
}

// Chmod keeps only the executable bit, as the store does. The other bits on
// disk say who may use the store.
func (f *scratchFile) Chmod(mode fs.FileMode) error {
	file, err := f.File.Stat()
	if err != nil || (file.Mode()^mode)&0o100 == 0 {
		return err
	}
	return f.File.Chmod(file.Mode() ^ 0o100)
}

func (f *scratchFile) SetModTime(t time.Time) error {
	at := unix.NsecToTimeval(t.UnixNano())
	return unix.Futimes(int(f.Fd()), []unix.Timeval{at, at})
}

func (f *scratchFile) Close() error {
	if f.closed != nil {
		defer f.closed()
		_ = unix.Flock(int(f.Fd()), unix.LOCK_UN) // a keeper may have the file for a moment longer
	}
	return f.File.Close()
}

// copyFrom fills the file with the bytes and mode of a file of the cache.
func (f *scratchFile) copyFrom(c *Cache, name string) error {
	from, err := c.Open(name)
	if err != nil {
		return err
	}
	defer from.Close()
	found, err := from.Stat()
	if err != nil {
		return err
	}
	if _, err := io.Copy(f.File, from); err != nil {
		return err
	}
	return f.Chmod(found.Mode())
}
