// Package pack reads and writes packs: immutable files of encoded objects,
// each behind a header that describes it. With no table to lose, a pack that
// is cut or damaged gives up only the entries that were hit.
package pack

import (
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"

	"tensorfs/store/internal/storage/object"
)

// Dir is where a store keeps its packs.
const Dir = "packs"

// Name is a pack's random name.
type Name [16]byte

func newName() (name Name) {
	_, _ = rand.Read(name[:]) // it cannot fail
	return name
}

func (n Name) String() string { return hex.EncodeToString(n[:]) }

// Path is the pack's place in a store.
func (n Name) Path() string { return Dir + "/" + n.String() }

// MarshalText implements encoding.TextMarshaler.
func (n Name) MarshalText() ([]byte, error) { return []byte(n.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (n *Name) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(n)) {
		return hex.ErrLength
	}
	_, err := hex.Decode(n[:], text)
	return err
}

// Header describes an encoded object.
type Header struct {
	Key object.Key
	Delta
	// Sketch holds the keys under which a similar tensor finds this span.
	Sketch []uint64
}

// Location is where an encoded object lies.
type Location struct {
	Pack           Name
	Offset, Length int64
	Delta
}

// IsZero reports whether the location is nowhere.
func (l Location) IsZero() bool { return l == Location{} }

// Encode returns the location as the index keeps it, starting with the pack's name.
func (l Location) Encode() []byte {
	value := le.AppendUint32(le.AppendUint32(l.Pack[:], uint32(l.Offset)), uint32(l.Length))
	return l.appendTo(value)
}

// DecodeLocation reverses Encode.
func DecodeLocation(value []byte) Location {
	l := Location{Pack: Name(value), Offset: int64(le.Uint32(value[16:])), Length: int64(le.Uint32(value[20:]))}
	l.Delta, _ = decodeDelta(value[24:]) // the index has checksums of its own
	return l
}

// Entry is an object in a pack.
type Entry struct {
	Header
	Location Location
}

// NewEntry describes the object at location, without its sketch.
func NewEntry(key object.Key, location Location) Entry {
	return Entry{Header{Key: key, Delta: location.Delta}, location}
}

// Size is the room that the entry takes, with its header.
func (e Entry) Size() int64 { return e.Header.Size() + e.Location.Length }

const (
	magic      = "\x89TFS"
	fixedSize  = len(magic) + 1 + 32 + 4 + 1 + 1
	maxSketch  = 16
	headerSize = fixedSize + max(maxDelta, 8*maxSketch) + 4 // at most, as a chunk has no sketch
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// checksum covers the pack and the offset, so that a pack stored inside a
// pack does not pass for entries of the outer one.
func checksum(pack Name, offset int64, header []byte) uint32 {
	return crc32.Update(crc32.Checksum(le.AppendUint64(pack[:], uint64(offset)), castagnoli), castagnoli, header)
}

// Size returns how many bytes the header takes in a pack.
func (h Header) Size() int64 {
	var delta [maxDelta]byte
	return int64(fixedSize + len(h.appendTo(delta[:0])) + 8*min(len(h.Sketch), maxSketch) + 4)
}

func (h Header) encode(pack Name, offset int64, size int) []byte {
	delta, sketch := h.appendTo(nil), h.Sketch[:min(len(h.Sketch), maxSketch)]
	length, words := len(delta), len(sketch)
	if length%idSize == longForm%idSize { // its further bases count as words, as one byte cannot give their length
		length, words = longForm, (length-longForm)/8
	}
	data := append([]byte(magic), h.Key.Bytes()...)
	data = append(le.AppendUint32(data, uint32(size)), byte(length), byte(words))
	data = append(data, delta...)
	for _, key := range sketch {
		data = le.AppendUint64(data, key)
	}
	return le.AppendUint32(data, checksum(pack, offset, data))
}

// decodeEntry reads the header at the start of data, which lies at offset in pack.
func decodeEntry(pack Name, offset int64, data []byte) (entry Entry, ok bool) {
	if len(data) < fixedSize || string(data[:len(magic)]) != magic {
		return Entry{}, false
	}
	baseEnd := fixedSize + int(data[fixedSize-2])
	end := baseEnd + 8*int(data[fixedSize-1])
	if len(data) < end+4 || le.Uint32(data[end:]) != checksum(pack, offset, data[:end]) {
		return Entry{}, false
	}
	entry.Key = object.Key{Kind: object.Kind(data[4]), ID: object.ID(data[5:])}
	if baseEnd-fixedSize == longForm {
		baseEnd = end
	}
	if entry.Delta, ok = decodeDelta(data[fixedSize:baseEnd]); !ok {
		return Entry{}, false
	}
	for i := baseEnd; i < end; i += 8 {
		entry.Sketch = append(entry.Sketch, le.Uint64(data[i:]))
	}
	entry.Location = Location{pack, offset + int64(end) + 4, int64(le.Uint32(data[37:])), entry.Delta}
	return entry, true
}
