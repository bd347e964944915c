// Package numpy finds the arrays of npy files and npz archives.
package numpy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/zipdir"
)

// Format is what numpy.save, savez and savez_compressed write.
var Format = format.Format{
	Name: "numpy",
	Match: func(_ string, head []byte) bool {
		return bytes.HasPrefix(head, []byte(magic)) || zipdir.Match(head)
	},
	Parse:   parse,
	Surplus: surplus,
	Decode:  decode,
}

const (
	magic     = "\x93NUMPY"
	extension = ".npy"
	// longestHeader is all that version 1 can hold. NumPy itself stops at 10,000 bytes unless told otherwise.
	longestHeader = math.MaxUint16
)

var (
	errNotNPY = errors.New("not an npy file")
	errBeyond = errors.New("npy header of an unknown version or too long")
)

func parse(_ format.Dir, file string, f format.File) ([]format.Part, error) {
	head, err := format.ReadHead(f, format.HeadSize)
	if err != nil {
		return nil, err
	}
	if zipdir.Match(head) {
		return parseNPZ(file, f)
	}
	// Saving to one open file several times puts the arrays end to end.
	var tensors []format.Tensor
	for start := int64(0); start < f.Size() && len(tensors) <= format.MaxTensors; {
		tensor, err := readArray(file, io.NewSectionReader(f, start, f.Size()-start), start, f.Size())
		if errors.Is(err, errNotNPY) || errors.Is(err, errBeyond) {
			break
		} else if err != nil {
			return nil, err
		}
		tensor.Name = strings.TrimSuffix(path.Base(file), extension)
		if start > 0 {
			tensor.Name += fmt.Sprintf(".%d", len(tensors))
		}
		tensors = append(tensors, tensor)
		start = tensor.Offset + tensor.Size
	}
	if len(tensors) == 0 {
		return nil, nil
	}
	return []format.Part{{Path: file, Tensors: tensors}}, nil
}

func surplus(f format.File, end int64) (bool, error) {
	head, err := format.ReadHead(f, format.HeadSize)
	if err != nil {
		return false, err
	} else if zipdir.Match(head) {
		return surplusInNPZ(f)
	}
	return format.HasTail(f, end)
}

// readArray describes the array whose header r starts with, and leaves r at its
// values. Offsets count as if r ran from start to end.
func readArray(file string, r io.Reader, start, end int64) (tensor format.Tensor, err error) {
	text, headerSize, err := readHeader(r)
	if zipdir.Malformed(err) || err == nil && headerSize > end-start {
		return tensor, format.Damaged(file, "is truncated (within an npy header)")
	} else if err != nil {
		return tensor, err
	}
	fields := parseHeader(text)
	shape, hasShape := dimensions(fields["shape"])
	fortran, hasOrder := fields["fortran_order"].(bool)
	if !hasShape || !hasOrder || fields["descr"] == nil {
		return tensor, format.Damaged(file, "has a malformed npy header (%.100q)", strings.TrimSpace(text))
	}
	if len(shape) > format.MaxRank {
		return tensor, format.PastLimit(file, "dimensions in an array", uint64(len(shape)), format.MaxRank)
	}
	element := describe(fields["descr"])
	tensor = element.array(shape, fortran)
	tensor.Offset = start + headerSize
	tensor.Size = end - tensor.Offset
	if element.width != unknownWidth {
		size, ok := format.ByteSize(shape, element.width)
		if !ok || size > math.MaxInt64-tensor.Offset {
			return tensor, format.Damaged(file, "has an array of an impossible shape (%v)", shape)
		} else if size > tensor.Size {
			return tensor, format.Truncated(file, end, tensor.Offset+size)
		}
		tensor.Size = size
	}
	return tensor, nil
}

func orderMatters(shape []int64) bool {
	long := 0
	for _, dim := range shape {
		if dim > 1 {
			long++
		}
	}
	return long > 1
}

func readMagic(r io.Reader) error {
	var start [len(magic)]byte
	if _, err := io.ReadFull(r, start[:]); err != nil && !zipdir.Malformed(err) {
		return err
	}
	if string(start[:]) != magic {
		return errNotNPY
	}
	return nil
}

// readHeader returns the header's text, and the size of all that precedes the values.
func readHeader(r io.Reader) (text string, size int64, err error) {
	if err := readMagic(r); err != nil {
		return "", 0, err
	}
	var version [2]byte
	if _, err := io.ReadFull(r, version[:]); err != nil {
		return "", 0, err
	}
	lengthSize := 4
	switch version {
	case [2]byte{1, 0}:
		lengthSize = 2
	case [2]byte{2, 0}, [2]byte{3, 0}:
	default:
		return "", 0, errBeyond
	}
	var field [4]byte
	if _, err := io.ReadFull(r, field[:lengthSize]); err != nil {
		return "", 0, err
	}
	length := binary.LittleEndian.Uint32(field[:])
	if length > longestHeader {
		return "", 0, errBeyond
	}
	header := make([]byte, length)
	_, err = io.ReadFull(r, header)
	return string(header), int64(len(magic) + len(version) + lengthSize + len(header)), err
}
