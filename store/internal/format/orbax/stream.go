package orbax

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"

	"tensorfs/store/internal/format"
)

// The memory that the chunks being read at one time may take.
const (
	decoderBudget = 64 << 20
	bufferBudget  = 16 << 20
)

// A stream yields the decoded bytes of one chunk.
type stream interface {
	// copy writes a range that lies after the one before.
	copy(w io.Writer, offset, size int64) error
	// finish checks the rest of the chunk and frees its decoder.
	finish() error
}

// streams opens the chunks of an array. When more lie side by side than there
// is memory for decompressors, the rest are decompressed into a temporary file.
type streams struct {
	files      *files
	array      *array
	stored     map[int64]value
	fill       fillStream
	bufferSize int

	memoryLeft int64
	spill      *os.File
	spillEnd   int64
	spilled    int // chunks still to be read from spill
}

func newStreams(s *files, a *array, stored map[int64]value) *streams {
	const fillElements = 1024
	return &streams{
		files: s, array: a, stored: stored,
		fill:       bytes.Repeat(a.fill, fillElements),
		bufferSize: int(min(bufferBudget/a.interleaved(), a.chunkSize, 128<<10)),
		memoryLeft: decoderBudget,
	}
}

func (s *streams) close() {
	if s.spill != nil {
		s.spill.Close()
	}
}

func (s *streams) open(number int64) (stream, error) {
	v, ok := s.stored[number]
	if !ok && len(s.fill) == 0 {
		return nil, s.array.damaged("a fill value that is not understood")
	} else if !ok {
		return s.fill, nil
	}
	chunk := &chunkStream{array: s.array, path: v.path}
	r, memory, err := s.decompress(s.files.reader(v))
	if err != nil {
		return nil, chunk.explain(err)
	}
	chunk.r = bufio.NewReaderSize(r, s.bufferSize)
	chunk.done = func() {
		r.Close()
		s.memoryLeft += memory
	}
	if s.memoryLeft -= memory; s.memoryLeft < 0 && memory > 0 && s.array.interleaved() > 1 {
		return chunk, s.moveToSpill(chunk)
	}
	return chunk, nil
}

// decompress also estimates the memory that its reader takes.
func (s *streams) decompress(stored *io.SectionReader) (r io.ReadCloser, memory int64, err error) {
	const blockBuffers = 512 << 10
	switch s.array.compressor {
	case "zstd":
		header, _, err := frameHeader(stored)
		if err != nil {
			return nil, 0, err
		}
		history := min(window(header), maxWindow)
		r, err = newZstdReader(stored, history)
		return r, 2*history + blockBuffers, err
	case "gzip":
		r, err = gzip.NewReader(stored)
		return r, blockBuffers, err
	}
	return io.NopCloser(stored), 0, nil
}

func (s *streams) moveToSpill(chunk *chunkStream) (err error) {
	if s.spill == nil {
		if s.spill, err = os.CreateTemp("", "tensorfs-"); err != nil {
			return fmt.Errorf("decode %q: %w: set TMPDIR to a writable directory", s.array.name, err)
		}
		if err := os.Remove(s.spill.Name()); err != nil {
			return err
		}
	}
	if s.spilled == 0 {
		s.spillEnd = 0
	}
	size := s.array.chunkSize
	if err := chunk.copy(io.NewOffsetWriter(s.spill, s.spillEnd), 0, size); err != nil {
		return err
	}
	if err := chunk.finish(); err != nil {
		return err
	}
	chunk.r.Reset(io.NewSectionReader(s.spill, s.spillEnd, size))
	chunk.offset, chunk.done = 0, func() { s.spilled-- }
	s.spillEnd += size
	s.spilled++
	return nil
}

type chunkStream struct {
	array  *array
	path   string
	r      *bufio.Reader
	offset int64
	done   func()
}

func (c *chunkStream) copy(w io.Writer, offset, size int64) error {
	if offset > c.offset {
		if err := c.copy(io.Discard, c.offset, offset-c.offset); err != nil {
			return err
		}
	}
	for end := offset + size; c.offset < end; {
		if _, err := c.r.Peek(1); err != nil {
			return c.explain(err)
		}
		data, _ := c.r.Peek(int(min(end-c.offset, int64(c.r.Buffered()))))
		if _, err := w.Write(data); err != nil {
			return err
		}
		_, _ = c.r.Discard(len(data)) // they are in the buffer
		c.offset += int64(len(data))
	}
	return nil
}

func (c *chunkStream) finish() error {
	defer c.done()
	if err := c.copy(io.Discard, c.array.chunkSize, 0); err != nil {
		return err
	}
	switch _, err := c.r.Peek(1); err {
	case io.EOF:
		return nil
	case nil:
		return c.explain(errors.New("it is too long"))
	default:
		return c.explain(err)
	}
}

func (c *chunkStream) explain(err error) error {
	_, stored := errors.AsType[ioError](err)
	if _, spilled := errors.AsType[*os.PathError](err); stored || spilled {
		return err
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it is too short")
	}
	return format.Damaged(c.path, "holds a chunk of %q that does not decode (%v)", c.array.name, err)
}

// A fillStream stands for an absent chunk. It holds the fill value many times over.
type fillStream []byte

func (f fillStream) copy(w io.Writer, _, size int64) error {
	for ; size > 0; size -= int64(len(f)) {
		if _, err := w.Write(f[:min(size, int64(len(f)))]); err != nil {
			return err
		}
	}
	return nil
}

func (fillStream) finish() error { return nil }
