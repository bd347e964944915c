package format

import (
	"errors"
	"io"
)

// ErrCut is the error for a file that ends within a value.
var ErrCut = errors.New("the file ends within a value")

// Cursor reads a file's fields one after another. After the first error every read gives zeros.
type Cursor struct {
	Window
	Position int64
}

// NewCursor returns a cursor at the start of a file of size bytes.
func NewCursor(file io.ReaderAt, size int64) *Cursor {
	const readAhead = 4096
	return &Cursor{Window: NewWindow(file, size, readAhead)}
}

// Skip passes over n bytes without reading them.
func (c *Cursor) Skip(n int64) {
	if n < 0 || n > c.Size-c.Position {
		c.Fail(ErrCut)
		return
	}
	c.Position += n
}

// Bytes reads n bytes, which last until the next read. The caller has bounded n.
func (c *Cursor) Bytes(n int64) []byte {
	start := c.Position
	c.Spend(int(n))
	c.Skip(n)
	return c.Peek(start, n)
}

// Uint reads a little-endian number of width bytes, at most seven.
func (c *Cursor) Uint(width int64) (n int64) {
	for i, b := range c.Bytes(width) {
		n |= int64(b) << (8 * i)
	}
	return n
}

// Conclude gives what Format.Parse returns for a file in which c has found tensors.
// One that is cut is damaged only if it is certain to be of the format.
func (c *Cursor) Conclude(path string, tensors []Tensor, certain bool) ([]Part, error) {
	switch cut := errors.Is(c.Err, ErrCut); {
	case cut && certain:
		return nil, Damaged(path, "is truncated (a value runs past the end of the file)")
	case cut:
		return nil, nil
	case c.Err != nil || len(tensors) == 0:
		return nil, c.Err
	}
	return []Part{{Path: path, Tensors: tensors}}, nil
}
