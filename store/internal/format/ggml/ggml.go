// Package ggml finds the tensors of whisper.cpp's models, which are in the container that came before GGUF.
package ggml

import (
	"bytes"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/gguf"
)

// Format is whisper.cpp's ggml-*.bin.
var Format = format.Format{
	Name:     "ggml",
	Optional: true,
	Match:    func(_ string, head []byte) bool { return bytes.HasPrefix(head, []byte(magic)) },
	Parse:    parse,
}

const (
	magic = "lmgg"
	// word is the size of every number.
	word = 4

	mostDimensions = 4
	longestName    = 4096
	// blockVersion is that of the quantized types that GGUF has. Earlier ones had other sizes.
	blockVersion = 2
)

func parse(_ format.Dir, path string, f format.File) ([]format.Part, error) {
	c := format.NewCursor(f, f.Size())
	version := readHeader(c)
	var tensors []format.Tensor
	// Nothing counts the tensors. whisper.cpp stops where the first three numbers of one do not fit.
	for c.Err == nil && c.Size-c.Position >= 3*word {
		t := readTensor(c)
		if t.Encoding == format.Irregular && version != blockVersion || len(tensors) == format.MaxTensors {
			c.Fail(format.ErrBeyond)
		}
		if c.Err == nil {
			tensors = append(tensors, t)
			c.Skip(t.Size)
		}
	}
	return c.Conclude(path, tensors, len(tensors) > 0)
}

// readHeader passes over the model's sizes, mel filters and vocabulary, and returns the version of
// its quantized blocks. Other programs put other headers behind the same magic number. Only
// Whisper's states the number of mel bands twice.
func readHeader(c *format.Cursor) (version int64) {
	const otherSizes, versionFactor, mostBands = 9, 1000, 1024
	c.Skip(int64(len(magic)) + otherSizes*word)
	bands, fileType := c.Uint(word), c.Uint(word)
	if c.Uint(word) != bands || bands == 0 || bands > mostBands {
		c.Fail(format.ErrBeyond)
		return 0
	}
	c.Skip(bands * c.Uint(word) * word)
	for tokens := c.Uint(word); tokens > 0 && c.Err == nil; tokens-- {
		c.Skip(c.Uint(word))
	}
	return fileType / versionFactor
}

// readTensor leaves c at the tensor's values.
func readTensor(c *format.Cursor) (t format.Tensor) {
	rank, nameSize, typeID := c.Uint(word), c.Uint(word), c.Uint(word)
	if rank > mostDimensions || nameSize == 0 || nameSize > longestName {
		c.Fail(format.ErrBeyond)
		return t
	}
	t.Shape = make([]int64, rank)
	for i := range slices.Backward(t.Shape) {
		t.Shape[i] = c.Uint(word)
	}
	t.Name = string(c.Bytes(nameSize))
	t.Offset = c.Position
	if !gguf.SetType(&t, uint32(typeID)) {
		c.Fail(format.ErrBeyond)
	}
	return t
}
