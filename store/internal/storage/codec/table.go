package codec

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// maxFrameOverhead bounds what a frame may take beyond its raw size.
const maxFrameOverhead = 16

// Table locates the frames of an encoding.
type Table struct {
	// Size is the number of raw bytes.
	Size int
	ends []byte
}

// TableBound is the most bytes that the table of size raw bytes can take.
func TableBound(size int) int { return 8 + 4*frameCount(size) }

// ParseTable reads the table at the start of an encoding. It keeps no
// reference to encoded, which need not reach past the table.
func ParseTable(encoded []byte) (Table, error) {
	t, err := viewTable(encoded)
	t.ends = bytes.Clone(t.ends)
	return t, err
}

// viewTable is ParseTable without the copy.
func viewTable(encoded []byte) (Table, error) {
	if len(encoded) < 4 || le.Uint32(encoded) > maxSize {
		return Table{}, ErrCorrupt
	}
	size := int(le.Uint32(encoded))
	sumAt := TableBound(size) - 4
	if len(encoded) < sumAt+4 || crc32.Checksum(encoded[:sumAt], castagnoli) != le.Uint32(encoded[sumAt:]) {
		return Table{}, ErrCorrupt
	}
	t := Table{size, encoded[4:sumAt]}
	for i := range frameCount(size) {
		if start, end := t.Frame(i); end <= start || end-start > t.rawSize(i)+maxFrameOverhead {
			return Table{}, ErrCorrupt
		}
	}
	return t, nil
}

// Frame returns the range of the encoding that holds frame i.
func (t Table) Frame(i int) (start, end int) { return t.frameStart(i), t.frameStart(i + 1) }

func (t Table) frameStart(i int) int {
	if i == 0 {
		return TableBound(t.Size)
	}
	return int(le.Uint32(t.ends[4*(i-1):]))
}

func (t Table) encodedSize() int { return t.frameStart(frameCount(t.Size)) }

func (t Table) rawSize(i int) int { return min(FrameSize, t.Size-i*FrameSize) }

// putFrameEnd notes that frame i ends where encoded does so far.
func putFrameEnd(encoded []byte, i int) { le.PutUint32(encoded[4+4*i:], uint32(len(encoded))) }

func sealTable(encoded []byte, size int) {
	le.PutUint32(encoded, uint32(size))
	sumAt := TableBound(size) - 4
	le.PutUint32(encoded[sumAt:], crc32.Checksum(encoded[:sumAt], castagnoli))
}

// checksum is the CRC-32C of id, the frame number and raw.
func checksum(id [32]byte, i int, raw []byte) uint32 {
	// Passing the seed to hash/crc32 would move it to the heap.
	var seed [36]byte
	copy(seed[:], id[:])
	le.PutUint32(seed[32:], uint32(i))
	crc := ^uint32(0)
	for _, b := range seed {
		crc = castagnoli[byte(crc)^b] ^ crc>>8
	}
	return crc32.Update(^crc, castagnoli, raw)
}
