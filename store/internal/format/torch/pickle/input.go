package pickle

import (
	"bufio"
	"errors"
	"io"
	"strconv"
	"strings"

	"tensorfs/store/internal/format"
)

// longestString is the most that is kept of a name, and the size of the read buffer.
const longestString = 4096

// input reads operands. After the first error, which stays in err, every read gives zeros.
type input struct {
	buffered *bufio.Reader
	size     int64
	err      error
	// file is what buffered reads, if that can be read from any offset.
	file *io.SectionReader
	// passed is how much of size has been passed over, and so has cost nothing.
	passed int64
}

func (in *input) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if in.err == nil {
		in.err = err
	}
}

func (in *input) skip(n uint64) {
	if n > uint64(max(format.MaxHeader-in.size+in.passed, 0)) {
		in.fail(ErrBeyond)
	}
	if in.err != nil {
		return
	}
	in.size += int64(n)
	if _, err := in.buffered.Discard(int(n)); err != nil {
		in.fail(err)
	}
}

// pass is skip for a payload, which in a file is not read and may be of any size.
func (in *input) pass(n uint64) {
	switch {
	case in.file == nil:
		in.skip(n)
	case n > uint64(in.file.Size()-in.size):
		in.fail(io.ErrUnexpectedEOF)
	default:
		in.size, in.passed = in.size+int64(n), in.passed+int64(n)
		in.buffered.Reset(io.NewSectionReader(in.file, in.size, in.file.Size()-in.size))
	}
}

// next returns at most longestString bytes, which last until the following read.
func (in *input) next(n uint64) []byte {
	data, err := in.buffered.Peek(int(n))
	if err != nil {
		in.fail(err)
	}
	if in.skip(n); in.err != nil {
		return nil
	}
	return data
}

func (in *input) unsigned(width uint8) (n uint64) {
	for i, b := range in.next(uint64(width)) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

func (in *input) signed(width uint64) any {
	if width > 8 {
		in.skip(width)
		return Opaque{}
	}
	unused := 64 - 8*width
	return int64(in.unsigned(uint8(width))<<unused) >> unused
}

func (in *input) text(length uint64) any {
	if length > longestString {
		in.pass(length)
		return Opaque{}
	}
	return string(in.next(length))
}

func (in *input) bytes(length uint64) any {
	offset := in.size
	text := in.text(length)
	if in.file == nil {
		return text
	}
	return Bytes{offset, int64(length), text}
}

func (in *input) line() string {
	line, err := in.buffered.ReadSlice('\n')
	if in.size += int64(len(line)); errors.Is(err, bufio.ErrBufferFull) || in.size-in.passed > format.MaxHeader {
		in.fail(ErrBeyond)
	} else if err != nil {
		in.fail(err)
	}
	return strings.TrimSuffix(string(line), "\n")
}

// decimal reads a number of protocols 0 and 1, which also spell booleans so.
func (in *input) decimal() any {
	line := in.line()
	if line == "00" || line == "01" {
		return line == "01"
	}
	if n, err := strconv.ParseInt(strings.TrimSuffix(line, "L"), 10, 64); err == nil {
		return n
	}
	return Opaque{}
}
