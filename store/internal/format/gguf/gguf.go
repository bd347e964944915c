// Package gguf finds the tensors of GGUF files, versions 2 and 3.
package gguf

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"tensorfs/store/internal/format"
)

// Format is the container of ggml and llama.cpp.
var Format = format.Format{
	Name:    name,
	Match:   func(_ string, head []byte) bool { return byteOrder(head) != nil },
	Parse:   parse,
	Review:  CheckSplits,
	Surplus: format.HasTail,
}

const (
	name = "gguf"

	signatureSize = 8
	// unknownSize stands for a size that only the next tensor's offset can tell.
	unknownSize = -1
)

// byteOrder tells the order from the version, as nothing else states it.
// It is nil for any other version or format.
func byteOrder(head []byte) binary.ByteOrder {
	if len(head) < signatureSize || !bytes.HasPrefix(head, []byte("GGUF")) {
		return nil
	}
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if version := order.Uint32(head[4:]); version == 2 || version == 3 {
			return order
		}
	}
	return nil
}

func parse(_ format.Dir, path string, f format.File) ([]format.Part, error) {
	h, err := openHeader(path, f)
	if h == nil {
		return nil, err
	}
	tensorCount, keyCount := h.uint64(), h.uint64()
	if tensorCount > format.MaxTensors {
		return nil, format.PastLimit(path, "tensors", tensorCount, format.MaxTensors)
	}
	alignment := h.metadata(keyCount)
	tensors := readTensors(h, tensorCount)
	if h.Err != nil {
		return nil, h.Err
	}
	dataStart := (h.position + alignment - 1) / alignment * alignment
	if err := locate(path, tensors, dataStart, alignment, f.Size()); err != nil {
		return nil, err
	}
	return []format.Part{{Path: path, Tensors: tensors}}, nil
}

func readTensors(h *header, count uint64) []format.Tensor {
	const shortestEntry = 8 + 4 + 4 + 8
	if !h.holds(count, shortestEntry) {
		return nil
	}
	tensors, named := make([]format.Tensor, 0, count), make(map[string]bool, count)
	for ; count > 0 && h.Err == nil; count-- {
		tensor, typeID := h.tensor()
		if named[tensor.Name] {
			h.Fail(format.Damaged(h.path, "has two tensors named %q", tensor.Name))
		}
		if !applyType(&tensor, typeID, h.order) {
			h.Fail(format.Damaged(h.path, "gives tensor %q an impossible shape for %s (%v)", tensor.Name, tensor.DType, tensor.Shape))
		}
		named[tensor.Name] = true
		tensors = append(tensors, tensor)
	}
	return tensors
}

// applyType sets what follows from a tensor's type, and reports whether its shape suits that type.
func applyType(tensor *format.Tensor, typeID uint32, order binary.ByteOrder) bool {
	values, ok := format.ByteSize(tensor.Shape, 1)
	kind, known := tensorTypes[typeID]
	if !known {
		tensor.DType = format.DType(fmt.Sprintf("ggml_type_%d", typeID))
		tensor.Encoding, tensor.Note = format.Irregular, fmt.Sprintf("has an unknown ggml type (%d)", typeID)
		if values > 0 {
			tensor.Size = unknownSize
		}
		return ok
	}
	tensor.DType, tensor.Size = kind.name, values/kind.values*kind.bytes
	if kind.values > 1 {
		tensor.Encoding, tensor.Note = format.Irregular, fmt.Sprintf("is quantized (%s)", kind.name)
	} else if order == binary.BigEndian && kind.bytes > 1 {
		tensor.Encoding, tensor.Note = format.Irregular, "is big-endian"
	}
	const mostValues = math.MaxInt64 / 32 // so that no sum of a size and an offset overflows
	return ok && values <= mostValues && values%kind.values == 0
}

// locate makes offsets count from the start of the file, and ends each tensor
// whose size is in doubt where the next one starts.
func locate(path string, tensors []format.Tensor, dataStart, alignment, fileSize int64) error {
	var starts []int64
	for i := range tensors {
		if tensors[i].Offset += dataStart; tensors[i].Size != 0 {
			starts = append(starts, tensors[i].Offset)
		}
	}
	slices.Sort(starts)
	// Forks of ggml add types, and give some quantized types' numbers to smaller ones.
	// For those, the gaps between tensors give the fewest bytes that a value takes,
	// and so the least size of the last tensor.
	leastBytes := map[format.DType]float64{}
	var last []*format.Tensor
	for i := range tensors {
		tensor := &tensors[i]
		next, _ := slices.BinarySearch(starts, tensor.Offset+1)
		switch {
		case tensor.Size == 0:
			tensor.Offset = min(tensor.Offset, fileSize)
		case next == len(starts):
			last = append(last, tensor)
		case tensor.Size == unknownSize || tensor.Offset+tensor.Size > starts[next]:
			if tensor.DType.Width() != 0 {
				return format.Damaged(path, "has a tensor that overlaps the next one (%q)", tensor.Name)
			}
			tensor.Size = starts[next] - tensor.Offset
			least := float64(max(tensor.Size-alignment, 0)) / countValues(tensor)
			if known, seen := leastBytes[tensor.DType]; !seen || least < known {
				leastBytes[tensor.DType] = least
			}
		}
	}
	for _, tensor := range last {
		if least, inDoubt := leastBytes[tensor.DType]; inDoubt || tensor.Size == unknownSize {
			needed := int64(min(least*countValues(tensor), math.MaxInt64/4))
			tensor.Size = max(fileSize-tensor.Offset, needed, 1)
		}
		if end := tensor.Offset + tensor.Size; end > fileSize {
			return format.Truncated(path, fileSize, end)
		}
	}
	return nil
}

func countValues(tensor *format.Tensor) float64 {
	values, _ := format.ByteSize(tensor.Shape, 1) // applyType has checked it
	return float64(values)
}
