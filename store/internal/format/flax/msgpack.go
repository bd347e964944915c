package flax

import (
	"errors"
	"io"

	"tensorfs/store/internal/format"
)

var (
	errCut     = errors.New("the file ends within a value")
	errForeign = errors.New("the file is not one of Flax's")
)

type kind int

const (
	other kind = iota // nil, a boolean or a float
	integer
	text
	blob
	list
	mapping
	extension
)

// item is the start of a value.
type item struct {
	kind kind
	// size is an integer's value, or else the number of bytes, elements or pairs that follow.
	size int64
	// tag is the type of an extension.
	tag byte
}

// reader reads MessagePack. After the first error, which stays in err, every read gives zeros.
type reader struct {
	file           io.ReaderAt
	position, size int64
	// ahead has the bytes from position on that have been read already.
	ahead []byte
	spent int
	err   error
}

func newReader(file io.ReaderAt, size int64) *reader { return &reader{file: file, size: size} }

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

// spend bounds the work that one file can cause.
func (r *reader) spend(bytes int) {
	if r.spent += bytes; r.spent > format.MaxHeader {
		r.fail(errForeign)
	}
}

func (r *reader) skip(n int64) {
	if n > r.size-r.position {
		r.fail(errCut)
		return
	}
	r.position += n
	r.ahead = r.ahead[min(n, int64(len(r.ahead))):]
}

func (r *reader) bytes(n int64) []byte {
	const readAhead = 4096
	r.spend(int(n))
	if n > r.size-r.position {
		r.fail(errCut)
	}
	if r.err == nil && n > int64(len(r.ahead)) {
		r.ahead, r.err = format.ReadAt(r.file, r.position, min(max(n, readAhead), r.size-r.position))
	}
	if r.err != nil {
		return nil
	}
	data := r.ahead[:n]
	r.skip(n)
	return data
}

// number reads width bytes, the most significant first.
func (r *reader) number(width int64) (n int64) {
	for _, b := range r.bytes(width) {
		n = n<<8 | int64(b)
	}
	return n
}

func (r *reader) next() item {
	switch code := r.number(1); {
	case r.err != nil:
	case code <= 0x7f:
		return item{kind: integer, size: code}
	case code <= 0x8f:
		return item{kind: mapping, size: code & 0x0f}
	case code <= 0x9f:
		return item{kind: list, size: code & 0x0f}
	case code <= 0xbf:
		return item{kind: text, size: code & 0x1f}
	case code == 0xc1:
		r.fail(errForeign)
	case code <= 0xc3:
	case code <= 0xc6:
		return item{kind: blob, size: r.number(1 << (code - 0xc4))}
	case code <= 0xc9:
		size := r.number(1 << (code - 0xc7))
		return item{extension, size, byte(r.number(1))}
	case code <= 0xcb:
		r.skip(4 << (code - 0xca))
	case code <= 0xcf:
		return item{kind: integer, size: r.number(1 << (code - 0xcc))}
	case code <= 0xd3:
		width := int64(1) << (code - 0xd0)
		unused := 64 - 8*width
		return item{kind: integer, size: r.number(width) << unused >> unused}
	case code <= 0xd8:
		return item{extension, 1 << (code - 0xd4), byte(r.number(1))}
	case code <= 0xdb:
		return item{kind: text, size: r.number(1 << (code - 0xd9))}
	case code <= 0xdd:
		return item{kind: list, size: r.number(2 << (code - 0xdc))}
	case code <= 0xdf:
		return item{kind: mapping, size: r.number(2 << (code - 0xde))}
	default:
		return item{kind: integer, size: code - 0x100}
	}
	return item{}
}

// expect returns the size of the next item, which must be of the wanted kind.
func (r *reader) expect(wanted kind) int64 {
	found := r.next()
	if found.kind != wanted {
		r.fail(errForeign)
		return 0
	}
	return found.size
}

// text reads the name that an item starts.
func (r *reader) text(start item) string {
	const longest = 1 << 16
	if start.kind != text && start.kind != blob || start.size > longest {
		r.fail(errForeign)
		return ""
	}
	return string(r.bytes(start.size))
}
