// Package hdf5 finds the datasets of an HDF5 file, in which Keras keeps its weights.
// Only a dataset that lies in one piece has bytes to cut.
package hdf5

import (
	"bytes"
	"math"
	"path"

	"tensorfs/store/internal/format"
)

// Format is HDF5 with addresses of 8 bytes and no user block, as h5py writes it.
var Format = format.Format{
	Name:     "hdf5",
	Optional: true,
	Match:    func(_ string, head []byte) bool { return bytes.HasPrefix(head, []byte(signature)) },
	Parse:    parse,
}

const signature = "\x89HDF\r\n\x1a\n"

func parse(_ format.Dir, name string, f format.File) ([]format.Part, error) {
	h := &file{source: f, part: format.Part{Path: name}, entered: map[uint64]bool{}}
	root, end := h.superblock()
	if h.err == nil && end > uint64(f.Size()) && end <= math.MaxInt64 {
		return nil, format.Truncated(name, f.Size(), int64(end))
	}
	h.object("", root, 0)
	if h.err != nil || len(h.part.Tensors) == 0 {
		return nil, h.err
	}
	return []format.Part{h.part}, nil
}

// superblock returns the address of the root group, and the size that the file should
// have. That is 0 where a driver may have spread the addresses over several files.
func (h *file) superblock() (root, end uint64) {
	const longest = 100
	c := h.read(0, min(longest, uint64(h.source.Size())))
	c.skip(len(signature))
	version := c.number(1)
	if version < 2 {
		c.skip(4)
	}
	addressSize, lengthSize := c.number(1), c.number(1)
	switch version {
	case 0:
		c.skip(9)
	case 1:
		c.skip(13)
	default:
		c.skip(1)
	}
	base := c.number(8)
	driver := c.number(8) // in versions 2 and 3, the extension that would describe one
	end = c.number(8)
	if version < 2 {
		driver = c.number(8)
		c.skip(8) // the name of the root
	}
	if driver != undefined {
		end = 0
	}
	h.require(version <= 3 && addressSize == 8 && lengthSize == 8 && base == 0)
	return c.number(8), end
}

// object adds a dataset, or the datasets in a group.
func (h *file) object(name string, address uint64, depth int) {
	h.require(depth <= format.MaxNesting)
	if h.entered[address] || h.err != nil {
		return
	}
	messages := h.messages(address)
	for _, m := range messages {
		if m.kind == layoutMessage {
			h.dataset(name, messages)
			return
		}
	}
	h.entered[address] = true // a group may hold a link to itself
	for _, child := range h.links(messages) {
		childName := path.Join(name, child.name)
		h.spend(uint64(len(childName)))
		if h.require(len(h.part.Tensors) <= format.MaxTensors); h.err != nil {
			return
		}
		if child.external {
			h.part.Tensors = append(h.part.Tensors, format.Tensor{Name: childName, DType: "unknown", Encoding: format.Absent, Note: "lies in another file"})
		} else {
			h.object(childName, child.address, depth+1)
		}
	}
}
