package hdf5

import (
	"bytes"
	"math"

	"tensorfs/store/internal/format"
)

// undefined is the address of what has not been written.
const undefined = math.MaxUint64

// file is an HDF5 file that is being read. After the first error, which stays in err, every read gives zeros.
type file struct {
	source  format.File
	part    format.Part
	entered map[uint64]bool
	spent   uint64
	err     error
}

// require treats what is malformed like what is merely unknown, as the format is too wide to tell them apart.
func (h *file) require(condition bool) {
	if !condition && h.err == nil {
		h.err = format.ErrBeyond
	}
}

// spend bounds the work that one file can cause, also by structures that lead back to themselves.
func (h *file) spend(bytes uint64) {
	const perByte, least = 64, 64
	limit := min(perByte*uint64(h.source.Size()), format.MaxHeader)
	h.spent += min(max(bytes, least), limit+1)
	h.require(h.spent <= limit)
}

// holds reports whether a range lies in the file.
func (h *file) holds(address, size uint64) bool {
	end := uint64(h.source.Size())
	return address <= end && size <= end-address
}

func (h *file) read(address, size uint64) *cursor {
	h.spend(size)
	h.require(h.holds(address, size))
	c := &cursor{file: h, address: address}
	if h.err == nil {
		c.data, h.err = format.ReadAt(h.source, int64(address), int64(size))
	}
	return c
}

// block reads a structure that starts with a signature, and passes that.
func (h *file) block(signature string, address, size uint64) *cursor {
	c := h.read(address, size)
	h.require(string(c.bytes(len(signature))) == signature)
	return c
}

// cursor has the rest of one structure.
type cursor struct {
	file    *file
	address uint64
	data    []byte
}

func (c *cursor) bytes(n int) []byte {
	c.file.require(n >= 0 && n <= len(c.data))
	if c.file.err != nil {
		c.data = nil
		return nil
	}
	taken := c.data[:n]
	c.data, c.address = c.data[n:], c.address+uint64(n)
	return taken
}

func (c *cursor) skip(n int) { c.bytes(n) }

// part takes the next n bytes as a structure of their own.
func (c *cursor) part(n int) *cursor {
	address := c.address
	return &cursor{c.file, address, c.bytes(n)}
}

// number reads width bytes, the least significant first.
func (c *cursor) number(width int) (n uint64) {
	for i, b := range c.bytes(width) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// textAt returns the text that starts at offset and ends with a zero.
func (c *cursor) textAt(offset uint64) string {
	text, _, ended := bytes.Cut(c.data[min(offset, uint64(len(c.data))):], []byte{0})
	c.file.require(ended)
	c.file.spend(uint64(len(text)))
	return string(text)
}
