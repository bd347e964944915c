package disk

import (
	"errors"
	"io/fs"
	"os"
	"sync/atomic"
)

// File is an open file of a store.
type File struct {
	disk *Disk
	name string
	file *os.File
	// otherUsers counts the calls of Close that leave the file open.
	otherUsers atomic.Int32
}

// Create makes a new file for writing.
func (d *Disk) Create(name string) (*File, error) {
	if err := d.Announce(Op{Verb: Create, Path: name}); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(d.Path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o660)
	if err != nil {
		return nil, err
	}
	if err := d.setOwnerAndMode(file, false); err != nil {
		_ = file.Close()
		return nil, err
	}
	return &File{disk: d, name: name, file: file}, nil
}

// Touch makes an empty file unless name exists.
func (d *Disk) Touch(name string) error {
	file, err := d.Create(name)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

// Open opens a file for reading.
func (d *Disk) Open(name string) (*File, error) {
	if err := d.Announce(Op{Verb: Open, Path: name}); err != nil {
		return nil, err
	}
	file, err := os.Open(d.Path(name))
	if err != nil {
		return nil, err
	}
	return &File{disk: d, name: name, file: file}, nil
}

func (f *File) Write(p []byte) (int, error) {
	if err := f.disk.Announce(Op{Verb: Write, Path: f.name}); err != nil {
		return 0, err
	}
	return f.file.Write(p)
}

// WriteAt implements io.WriterAt.
func (f *File) WriteAt(p []byte, offset int64) (int, error) {
	if err := f.disk.Announce(Op{Verb: Write, Path: f.name}); err != nil {
		return 0, err
	}
	return f.file.WriteAt(p, offset)
}

func (f *File) announceRead(offset int64, size int) error {
	return f.disk.Announce(Op{Verb: Read, Path: f.name, Start: offset, End: offset + int64(size)})
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.announceRead(offset, len(p)); err != nil {
		return 0, err
	}
	return f.file.ReadAt(p, offset)
}

// block is the alignment of a direct read's memory, offset and length.
const block = 4096

// Slack is how much longer than its data ReadOnce's buffer must be.
const Slack = 3 * block

// ReadOnce returns size bytes that are not worth a place in the page cache. They
// lie somewhere in buffer. No other read of f may run beside it.
func (f *File) ReadOnce(buffer []byte, offset int64, size int) ([]byte, error) {
	if err := f.announceRead(offset, size); err != nil {
		return nil, err
	}
	if data, ok := f.readDirect(buffer, offset, size); ok {
		return data, nil
	}
	_, err := f.file.ReadAt(buffer[:size], offset)
	return buffer[:size], err
}

// Sync makes what was written durable.
func (f *File) Sync() error {
	if err := f.disk.Announce(Op{Verb: Sync, Path: f.name}); err != nil {
		return err
	}
	return f.file.Sync()
}

// DropCache takes what has been synced out of the page cache.
func (f *File) DropCache() { Uncache(f.file) }

// Size returns the file's length.
func (f *File) Size() (int64, error) {
	info, err := f.file.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Fd is for handing the file to the kernel.
func (f *File) Fd() uintptr { return f.file.Fd() }

// Close closes the file without syncing it.
func (f *File) Close() error {
	if f.otherUsers.Add(-1) >= 0 {
		return nil
	}
	return f.file.Close()
}
