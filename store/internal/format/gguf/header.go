package gguf

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"tensorfs/store/internal/format"
)

const (
	defaultAlignment = 32
	longestKey       = 1<<16 - 1
)

var errNewValueType = errors.New("unknown type of metadata")

// header reads the start of a file as a stream. After the first error, which
// stays in err, every read gives zeros.
type header struct {
	path     string
	file     io.ReaderAt
	size     int64
	order    binary.ByteOrder
	buffered *bufio.Reader
	position int64
	// decoded leaves out what was skipped, which costs neither time nor memory.
	decoded int64
	err     error
	// split is filled in by metadata.
	split split
}

func newHeader(path string, f format.File, order binary.ByteOrder) *header {
	buffered := bufio.NewReaderSize(io.NewSectionReader(f, 0, f.Size()), longestKey)
	return &header{path: path, file: f, size: f.Size(), order: order, buffered: buffered}
}

func (h *header) fail(err error) {
	if h.err == nil {
		h.err = err
	}
}

// holds reports whether count items of width bytes fit in the rest of the file.
func (h *header) holds(count, width uint64) bool {
	if h.err == nil && count > uint64(h.size-h.position)/width {
		h.err = format.Damaged(h.path, "is truncated (its GGUF header runs past the end of the file)")
	}
	return h.err == nil
}

// next returns bytes that last until the following read, or nil after an error.
func (h *header) next(n int) []byte {
	if h.decoded += int64(n); h.decoded > format.MaxHeader {
		h.fail(format.PastLimit(h.path, "bytes of header", uint64(h.decoded), format.MaxHeader))
	}
	if !h.holds(uint64(n), 1) {
		return nil
	}
	data, err := h.buffered.Peek(n)
	if err != nil {
		h.fail(err)
		return nil
	}
	h.skip(uint64(n), 1)
	return data
}

func (h *header) skip(count, width uint64) {
	if !h.holds(count, width) {
		return
	}
	n := int64(count * width)
	h.position += n
	if n <= int64(h.buffered.Buffered()) {
		_, h.err = h.buffered.Discard(int(n))
	} else {
		h.buffered.Reset(io.NewSectionReader(h.file, h.position, h.size-h.position))
	}
}

func (h *header) uint32() uint32 {
	if data := h.next(4); data != nil {
		return h.order.Uint32(data)
	}
	return 0
}

func (h *header) uint64() uint64 {
	if data := h.next(8); data != nil {
		return h.order.Uint64(data)
	}
	return 0
}

func (h *header) name() string {
	length := h.uint64()
	if length > longestKey {
		h.fail(format.PastLimit(h.path, "bytes in a name", length, longestKey))
		return ""
	}
	return string(h.next(int(length)))
}

// metadata passes over count keys and returns the alignment that they set.
func (h *header) metadata(count uint64) (alignment int64) {
	const shortestEntry = 8 + 4 + 1
	alignment = defaultAlignment
	for h.holds(count, shortestEntry); count > 0 && h.err == nil; count-- {
		switch key, valueType := h.name(), h.uint32(); key {
		case "general.alignment":
			if alignment = int64(h.uint32()); alignment == 0 || valueType != uint32Value {
				h.fail(format.Damaged(h.path, "has an invalid general.alignment"))
			}
		case "split.no":
			h.split.number = h.count(valueType)
		case "split.count":
			h.split.count = h.count(valueType)
		case "split.tensors.count":
			h.split.tensors = h.count(valueType)
		default:
			h.skipValues(valueType, 1, 0)
		}
	}
	return alignment
}

// count reads a value of two or four bytes, and passes over any other.
func (h *header) count(valueType uint32) int64 {
	switch valueWidths[valueType] {
	case 2:
		if data := h.next(2); data != nil {
			return int64(h.order.Uint16(data))
		}
	case 4:
		return int64(h.uint32())
	default:
		h.skipValues(valueType, 1, 0)
	}
	return 0
}

func (h *header) skipValues(valueType uint32, count uint64, depth int) {
	switch width, fixed := valueWidths[valueType]; {
	case fixed:
		h.skip(count, width)
	case depth > format.MaxNesting:
		h.fail(format.PastLimit(h.path, "levels of arrays", uint64(depth), format.MaxNesting))
	case valueType == stringValue:
		for h.holds(count, 8); count > 0 && h.err == nil; count-- {
			h.skip(h.uint64(), 1)
		}
	case valueType == arrayValue:
		for h.holds(count, 4+8); count > 0 && h.err == nil; count-- {
			h.skipValues(h.uint32(), h.uint64(), depth+1)
		}
	case valueType <= lastPlausibleValue:
		h.fail(errNewValueType)
	default:
		h.fail(format.Damaged(h.path, "has metadata of an invalid type (%d)", valueType))
	}
}

// tensor reads one entry of the tensor table. Its offset counts from the start of the data.
func (h *header) tensor() (tensor format.Tensor, typeID uint32) {
	tensor.Name = h.name()
	rank := h.uint32()
	if rank > format.MaxRank {
		h.fail(format.PastLimit(h.path, "dimensions in a tensor", uint64(rank), format.MaxRank))
		return tensor, 0
	}
	tensor.Shape = make([]int64, rank)
	for i := len(tensor.Shape) - 1; i >= 0; i-- {
		tensor.Shape[i] = int64(h.uint64())
	}
	typeID = h.uint32()
	offset := h.uint64()
	if offset > math.MaxInt64/4 {
		h.fail(format.Damaged(h.path, "gives tensor %q an impossible offset (%d)", tensor.Name, offset))
	}
	tensor.Offset = int64(offset)
	return tensor, typeID
}
