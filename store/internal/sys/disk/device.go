package disk

import (
	"errors"
	"io"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DeviceFile reads what the device holds, whatever the page cache has.
type DeviceFile struct{ file *File }

// OpenOnDevice opens a file for reads that pass by the page cache.
func (d *Disk) OpenOnDevice(name string) (DeviceFile, error) {
	file, err := d.Open(name)
	if err != nil {
		return DeviceFile{}, err
	}
	bypassCache(file.file)
	return DeviceFile{file}, nil
}

// AlignedBuffer returns at least size bytes that a DeviceFile can read into.
func AlignedBuffer(size int) []byte {
	size = (size + block - 1) / block * block
	buffer := make([]byte, size+block)
	return buffer[-uintptr(unsafe.Pointer(&buffer[0]))%block:][:size]
}

// ReadBlocks fills p, or as much of it as the file reaches. The address and
// length of p, and offset, must be multiples of 4096.
func (f DeviceFile) ReadBlocks(p []byte, offset int64) (n int, err error) {
	if err := f.file.announceRead(offset, len(p)); err != nil {
		return 0, err
	}
	for n < len(p) && n%block == 0 { // only the file's end is not aligned
		more, err := unix.Pread(int(f.file.Fd()), p[n:], offset+int64(n))
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return n, &fs.PathError{Op: "read", Path: f.file.file.Name(), Err: err}
		case more == 0:
			return n, nil
		}
		n += more
	}
	return n, nil
}

// WriteTo implements io.WriterTo.
func (f DeviceFile) WriteTo(w io.Writer) (written int64, err error) {
	buffer := AlignedBuffer(1 << 20)
	for {
		n, err := f.ReadBlocks(buffer, written)
		if err != nil {
			return written, err
		}
		if _, err := w.Write(buffer[:n]); err != nil {
			return written, err
		}
		written += int64(n)
		if n < len(buffer) {
			return written, nil
		}
	}
}

// Size returns the file's length.
func (f DeviceFile) Size() (int64, error) { return f.file.Size() }

// Close closes the file.
func (f DeviceFile) Close() error { return f.file.Close() }
