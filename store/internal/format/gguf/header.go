package gguf

import (
	"encoding/binary"
	"math"

	"tensorfs/store/internal/format"
)

const (
	defaultAlignment = 32
	longestKey       = 1<<16 - 1
)

// header reads the start of a file as a stream. After the first error every read gives zeros.
type header struct {
	format.Window
	path     string
	order    binary.ByteOrder
	position int64
	// decoded leaves out what was skipped, which costs neither time nor memory.
	decoded int64
	// split is filled in by metadata.
	split split
}

// openHeader passes over the signature. It returns nil for any other version or format.
func openHeader(path string, f format.File) (*header, error) {
	signature, err := format.ReadAt(f, 0, signatureSize)
	order := byteOrder(signature)
	if order == nil {
		return nil, err
	}
	return &header{Window: format.NewWindow(f, f.Size(), longestKey), path: path, order: order, position: signatureSize}, nil
}

// holds reports whether count items of width bytes fit in the rest of the file.
func (h *header) holds(count, width uint64) bool {
	if h.Err == nil && count > uint64(h.Size-h.position)/width {
		h.Err = format.Damaged(h.path, "is truncated (its GGUF header runs past the end of the file)")
	}
	return h.Err == nil
}

// next returns bytes that last until the following read, or nil after an error.
func (h *header) next(n int) []byte {
	if h.decoded += int64(n); h.decoded > format.MaxHeader {
		h.Fail(format.PastLimit(h.path, "bytes of header", uint64(h.decoded), format.MaxHeader))
	}
	start := h.position
	h.skip(uint64(n), 1)
	return h.Peek(start, int64(n))
}

func (h *header) skip(count, width uint64) {
	if h.holds(count, width) {
		h.position += int64(count * width)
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
		h.Fail(format.PastLimit(h.path, "bytes in a name", length, longestKey))
		return ""
	}
	return string(h.next(int(length)))
}

// metadata passes over count keys and returns the alignment that they set.
func (h *header) metadata(count uint64) (alignment int64) {
	const shortestEntry = 8 + 4 + 1
	alignment = defaultAlignment
	for h.holds(count, shortestEntry); count > 0 && h.Err == nil; count-- {
		switch key, valueType := h.name(), h.uint32(); key {
		case "general.alignment":
			if alignment = int64(h.uint32()); alignment == 0 || valueType != uint32Value {
				h.Fail(format.Damaged(h.path, "has an invalid general.alignment"))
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
		h.Fail(format.PastLimit(h.path, "levels of arrays", uint64(depth), format.MaxNesting))
	case valueType == stringValue:
		for h.holds(count, 8); count > 0 && h.Err == nil; count-- {
			h.skip(h.uint64(), 1)
		}
	case valueType == arrayValue:
		for h.holds(count, 4+8); count > 0 && h.Err == nil; count-- {
			h.skipValues(h.uint32(), h.uint64(), depth+1)
		}
	case valueType <= lastPlausibleValue:
		h.Fail(format.ErrBeyond)
	default:
		h.Fail(format.Damaged(h.path, "has metadata of an invalid type (%d)", valueType))
	}
}

// tensor reads one entry of the tensor table. Its offset counts from the start of the data.
func (h *header) tensor() (tensor format.Tensor, typeID uint32) {
	tensor.Name = h.name()
	rank := h.uint32()
	if rank > format.MaxRank {
		h.Fail(format.PastLimit(h.path, "dimensions in a tensor", uint64(rank), format.MaxRank))
		return tensor, 0
	}
	tensor.Shape = make([]int64, rank)
	for i := len(tensor.Shape) - 1; i >= 0; i-- {
		tensor.Shape[i] = int64(h.uint64())
	}
	typeID = h.uint32()
	offset := h.uint64()
	if offset > math.MaxInt64/4 {
		h.Fail(format.Damaged(h.path, "gives tensor %q an impossible offset (%d)", tensor.Name, offset))
	}
	tensor.Offset = int64(offset)
	return tensor, typeID
}
