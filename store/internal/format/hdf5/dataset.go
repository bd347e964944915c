package hdf5

import (
	"fmt"

	"tensorfs/store/internal/format"
)

// opaque stands for every type that is no plain number.
const opaque format.DType = "opaque"

func (h *file) dataset(name string, messages []message) {
	t := format.Tensor{Name: name, DType: opaque, Shape: []int64{}}
	var width uint64
	var layout *cursor
	for _, m := range messages {
		switch {
		case m.shared:
			t.Note = "is described elsewhere in its file"
		case m.kind == dataspaceMessage:
			readShape(m.body, &t)
		case m.kind == datatypeMessage:
			width = readType(m.body, &t)
		case m.kind == layoutMessage:
			layout = m.body
		}
	}
	size, ok := format.ByteSize(t.Shape, int64(width))
	if h.require(ok && layout != nil); h.err != nil {
		return
	}
	if t.Note != "" {
		t.Encoding = format.Irregular
	}
	address, stored, whyNot := readLayout(layout)
	switch {
	case size == 0 && t.Note == "":
	case whyNot != "":
		t.Size, t.Encoding, t.Note = size, format.Absent, whyNot
	default:
		h.require(h.holds(address, stored) && (t.Note != "" || stored == uint64(size)))
		t.Offset, t.Size = int64(address), int64(stored)
	}
	h.part.Tensors = append(h.part.Tensors, t)
	// Keras saves bfloat16, which HDF5 long lacked, as two opaque bytes. The guess only chooses the compression.
	if t.DType == opaque && width == 2 && t.InFile() {
		h.part.Regions = append(h.part.Regions, format.Region{Offset: t.Offset, Size: t.Size, DType: format.BFloat16})
	}
}

func readShape(c *cursor, t *format.Tensor) {
	const null = 2
	c.file.require(len(t.Shape) == 0) // a dataset has one dataspace
	version, rank := c.number(1), c.number(1)
	c.skip(1)
	if version == 1 {
		c.skip(5)
	} else if c.number(1) == null {
		t.Shape = []int64{0}
	}
	c.file.require(version <= 2 && uint64(len(t.Shape))+rank <= format.MaxRank)
	for range rank {
		t.Shape = append(t.Shape, int64(c.number(8)))
	}
}

// floatTypes are told by their width in bytes and the bits of their exponent.
var floatTypes = map[[2]uint64]format.DType{
	{2, 5}: format.Float16, {2, 8}: format.BFloat16, {4, 8}: format.Float32, {8, 11}: format.Float64,
}

// readType returns the size of an element.
func readType(c *cursor, t *format.Tensor) (width uint64) {
	const integerClass, floatClass, bigEndian, signed = 0, 1, 0x01, 0x08
	class, flags := c.number(1)&0x0f, c.number(3)
	width = c.number(4)
	var dtype format.DType
	if class == integerClass || class == floatClass {
		shift, precision := c.number(2), c.number(2)
		switch {
		case shift != 0 || precision != 8*width:
		case class == floatClass:
			c.skip(1)
			dtype = floatTypes[[2]uint64{width, c.number(1)}]
		case flags&signed != 0:
			dtype = format.DType(fmt.Sprint("int", precision))
		default:
			dtype = format.DType(fmt.Sprint("uint", precision))
		}
	}
	if dtype.Width() == 0 {
		t.Note = "has a dtype that only HDF5 can lay out"
		return width
	}
	if t.DType = dtype; flags&bigEndian != 0 && width > 1 {
		t.Note = "is big-endian"
	}
	return width
}

// readLayout returns where the values lie, or why they are no range of the file.
func readLayout(c *cursor) (address, size uint64, whyNot string) {
	const compact, contiguous = 0, 1
	version, class := c.number(1), c.number(1)
	switch {
	case version < 3:
		return 0, 0, "has a layout from before HDF5 1.6"
	case class == compact:
		size = c.number(2)
		return c.part(int(size)).address, size, ""
	case class != contiguous:
		return 0, 0, "is stored in chunks"
	}
	if address, size = c.number(8), c.number(8); address == undefined {
		return 0, 0, "has no values in this file"
	}
	return address, size, ""
}
