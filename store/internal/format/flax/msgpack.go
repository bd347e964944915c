package flax

import "tensorfs/store/internal/format"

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

// token is the start of a value.
type token struct {
	kind kind
	// size is an integer's value, or else the number of bytes, elements or pairs that follow.
	size int64
	// tag is the type of an extension.
	tag byte
}

// reader reads MessagePack.
type reader struct{ *format.Cursor }

// number reads width bytes, the most significant first.
func (r reader) number(width int64) (n int64) {
	for _, b := range r.Bytes(width) {
		n = n<<8 | int64(b)
	}
	return n
}

func (r reader) next() token {
	switch code := r.number(1); {
	case r.Err != nil:
	case code <= 0x7f:
		return token{kind: integer, size: code}
	case code <= 0x8f:
		return token{kind: mapping, size: code & 0x0f}
	case code <= 0x9f:
		return token{kind: list, size: code & 0x0f}
	case code <= 0xbf:
		return token{kind: text, size: code & 0x1f}
	case code == 0xc1:
		r.Fail(format.ErrBeyond)
	case code <= 0xc3:
	case code <= 0xc6:
		return token{kind: blob, size: r.number(1 << (code - 0xc4))}
	case code <= 0xc9:
		size := r.number(1 << (code - 0xc7))
		return token{extension, size, byte(r.number(1))}
	case code <= 0xcb:
		r.Skip(4 << (code - 0xca))
	case code <= 0xcf:
		return token{kind: integer, size: r.number(1 << (code - 0xcc))}
	case code <= 0xd3:
		width := int64(1) << (code - 0xd0)
		unused := 64 - 8*width
		return token{kind: integer, size: r.number(width) << unused >> unused}
	case code <= 0xd8:
		return token{extension, 1 << (code - 0xd4), byte(r.number(1))}
	case code <= 0xdb:
		return token{kind: text, size: r.number(1 << (code - 0xd9))}
	case code <= 0xdd:
		return token{kind: list, size: r.number(2 << (code - 0xdc))}
	case code <= 0xdf:
		return token{kind: mapping, size: r.number(2 << (code - 0xde))}
	default:
		return token{kind: integer, size: code - 0x100}
	}
	return token{}
}

// expect returns the size of the next token, which must be of the wanted kind.
func (r reader) expect(wanted kind) int64 {
	found := r.next()
	if found.kind != wanted {
		r.Fail(format.ErrBeyond)
		return 0
	}
	return found.size
}

// text reads the name that a token starts.
func (r reader) text(start token) string {
	const longest = 1 << 16
	if start.kind != text && start.kind != blob || start.size > longest {
		r.Fail(format.ErrBeyond)
		return ""
	}
	return string(r.Bytes(start.size))
}
