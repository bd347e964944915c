package tensorflow

import (
	"encoding/binary"
	"iter"

	"github.com/klauspost/compress/snappy"

	"tensorfs/store/internal/format"
)

// table reads a sorted table in LevelDB's format: blocks of keys and values, a block that
// says where those lie, and a footer that says where that lies. A malformed one is ErrBeyond.
type table struct{ format.Window }

const (
	footerSize = 48
	tableMagic = 0xdb4775248b80fb57

	uncompressed = 0
	snappyBlock  = 1
)

// entries iterates over the keys and values, which last until the next step.
func (t *table) entries() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		footer := t.Peek(max(t.Size-footerSize, 0), footerSize)
		if len(footer) < footerSize || binary.LittleEndian.Uint64(footer[footerSize-8:]) != tableMagic {
			t.Fail(format.ErrBeyond)
			return
		}
		t.number(&footer) // the place of a block of filters, which a checkpoint leaves empty
		t.number(&footer)
		for _, place := range t.pairs(t.block(footer)) {
			for key, value := range t.pairs(t.block(place)) {
				if !yield(key, value) {
					return
				}
			}
		}
	}
}

// number takes a varint from the start of data.
func (t *table) number(data *[]byte) int {
	value, n := binary.Uvarint(*data)
	if n <= 0 || value > format.MaxHeader {
		t.Fail(format.ErrBeyond)
		return 0
	}
	*data = (*data)[n:]
	return int(value)
}

// block returns the content of the block whose offset and size place starts with.
func (t *table) block(place []byte) []byte {
	offset, size := t.number(&place), t.number(&place)
	t.Spend(size)
	stored := t.Peek(int64(offset), int64(size)+1) // with the byte that names its compression
	switch {
	case len(stored) <= size:
	case stored[size] == uncompressed:
		return append([]byte{}, stored[:size]...)
	case stored[size] == snappyBlock:
		header := stored
		if t.Spend(t.number(&header)); t.Err != nil {
			return nil
		}
		if content, err := snappy.Decode(nil, stored[:size]); err == nil {
			return content
		}
	}
	t.Fail(format.ErrBeyond)
	return nil
}

// pairs iterates over a block. Each key repeats the start of the one before.
func (t *table) pairs(block []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		// The block ends with offsets to search by, and their number.
		end := int64(len(block)) - 4
		if end >= 0 {
			end -= 4 * int64(binary.LittleEndian.Uint32(block[end:]))
		}
		if end < 0 {
			t.Fail(format.ErrBeyond)
			return
		}
		var key []byte
		for rest := block[:end]; len(rest) > 0; {
			repeated, added, size := t.number(&rest), t.number(&rest), t.number(&rest)
			if t.Spend(repeated); repeated > len(key) || added+size > len(rest) {
				t.Fail(format.ErrBeyond)
			}
			if t.Err != nil {
				return
			}
			key = append(key[:repeated], rest[:added]...)
			if !yield(key, rest[added:][:size]) {
				return
			}
			rest = rest[added+size:]
		}
	}
}
