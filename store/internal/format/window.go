package format

import (
	"errors"
	"io"
	"slices"
)

// ErrBeyond is the error for a file that tensorfs cannot read, though it may be sound.
// Such a file is stored as plain bytes.
var ErrBeyond = errors.New("the file is beyond tensorfs")

// Window reads the small fields of a file through a buffer, so that the payloads
// between them cost nothing to pass over.
type Window struct {
	Size int64
	// Err is the first error. Once it is set, every read gives nothing.
	Err error

	file             io.ReaderAt
	buffer           []byte
	start, readAhead int64
	spent            int64
}

// NewWindow returns a window on a file of size bytes, which reads readAhead bytes at a time.
func NewWindow(file io.ReaderAt, size, readAhead int64) Window {
	return Window{Size: size, file: file, readAhead: readAhead}
}

// Fail sets Err, unless it is set already.
func (w *Window) Fail(err error) {
	if w.Err == nil {
		w.Err = err
	}
}

// Spend bounds the work that one file can cause: it fails with ErrBeyond past MaxHeader in all.
func (w *Window) Spend(n int) {
	if w.spent += int64(n); w.spent > MaxHeader {
		w.Fail(ErrBeyond)
	}
}

// Peek returns n bytes from offset, or fewer at the end of the file. They last
// until the next call. The caller has bounded n.
func (w *Window) Peek(offset, n int64) []byte {
	n = min(n, w.Size-offset)
	if n <= 0 || w.Err != nil {
		return nil
	}
	if offset < w.start || offset+n > w.start+int64(len(w.buffer)) {
		size := min(max(n, w.readAhead), w.Size-offset)
		buffer := slices.Grow(w.buffer[:0], int(size))[:size]
		read, err := w.file.ReadAt(buffer, offset)
		w.buffer, w.start = buffer[:read], offset
		if int64(read) < n {
			w.Fail(err)
			return nil
		}
	}
	return w.buffer[offset-w.start:][:n]
}
