// Package parity finds and corrects bad sectors in a file that never changes.
//
// The file is cut into stripes of 254 sectors. Each stripe has a parity block of
// three more: one of checksums, and two of Reed-Solomon parity. Any two bad
// sectors among the 257 can be corrected. docs/store-format.md gives the bytes.
package parity

import (
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/reedsolomon"
)

const (
	// SectorSize is the unit in which disks fail.
	SectorSize = 4096
	// StripeSize is how many of a file's bytes one block covers.
	StripeSize = dataSectors * SectorSize
	// BlockSize is the size of a stripe's parity block.
	BlockSize = 3 * SectorSize

	dataSectors   = 254
	paritySectors = 2
)

// A block's first sector starts with the checksums. These fields follow them.
const (
	lengthOffset = 4 * (dataSectors + paritySectors)
	sealOffset   = SectorSize - 4
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// With this matrix the first parity sector is the XOR of the data, which findLoneFault needs.
var code = sync.OnceValue(func() reedsolomon.Encoder {
	code, err := reedsolomon.New(dataSectors, paritySectors, reedsolomon.WithPAR1Matrix(), reedsolomon.WithMaxGoroutines(1), reedsolomon.WithInversionCache(false))
	if err != nil {
		panic(err) // the arguments are constants
	}
	return code
})

// Stripes returns how many stripes a file of the given size has.
func Stripes(size int64) int64 { return (size + StripeSize - 1) / StripeSize }

// Size returns the size of the blocks of a file of the given size.
func Size(size int64) int64 { return Stripes(size) * BlockSize }

// Place identifies a stripe, so that no other's block passes for its own.
type Place struct {
	File   [16]byte
	Stripe int64
}

// block is a stripe's parity block: its checksums and its two parity sectors.
type block []byte

func (b block) length() int              { return int(le.Uint32(b[lengthOffset:])) }
func (b block) sum(sector int) uint32    { return le.Uint32(b[4*sector:]) }
func (b block) setSum(i int, sum uint32) { le.PutUint32(b[4*i:], sum) }

func (b block) parity() [][]byte {
	return [][]byte{b[SectorSize : 2*SectorSize], b[2*SectorSize : BlockSize]}
}

// add takes in the stripe's next bytes.
func (b block) add(data []byte) {
	length := b.length()
	for len(data) > 0 {
		sector, start := length/SectorSize, length%SectorSize
		piece := data[:min(len(data), SectorSize-start)]
		parity := b.parity()
		for i := range parity {
			parity[i] = parity[i][start:][:len(piece)]
		}
		_ = code().EncodeIdx(piece, sector, parity) // it fails only for unequal sizes
		b.setSum(sector, crc32.Update(b.sum(sector), castagnoli, piece))
		data, length = data[len(piece):], length+len(piece)
	}
	le.PutUint32(b[lengthOffset:], uint32(length))
}

func (b block) seal(at Place) {
	for i, sector := range b.parity() {
		b.setSum(dataSectors+i, crc32.Checksum(sector, castagnoli))
	}
	le.PutUint32(b[sealOffset:], b.rightSeal(at))
}

func (b block) rightSeal(at Place) uint32 {
	seed := crc32.Checksum(le.AppendUint64(at.File[:], uint64(at.Stripe)), castagnoli)
	return crc32.Update(seed, castagnoli, b[:sealOffset])
}

func (b block) isSealed(at Place) bool {
	return le.Uint32(b[sealOffset:]) == b.rightSeal(at) && b.length() <= StripeSize
}

// AreSealed reports whether blocks has each stripe's own block, for a file of the given name and size.
// It looks only at their first sectors.
func AreSealed(blocks []byte, file [16]byte, size int64) bool {
	if int64(len(blocks)) < Size(size) {
		return false
	}
	for stripe := range Stripes(size) {
		if !block(blocks[stripe*BlockSize:]).isSealed(Place{file, stripe}) {
			return false
		}
	}
	return true
}

// BlockOf returns the block of a stripe that holds data.
func BlockOf(at Place, data []byte) []byte {
	b := make(block, BlockSize)
	b.add(data)
	b.seal(at)
	return b
}

// Encoder computes a file's blocks while the file is written. The zero value is ready to use.
type Encoder struct {
	blocks []byte
	size   int64
}

// Add takes in the file's next bytes.
func (e *Encoder) Add(data []byte) {
	for len(data) > 0 {
		used := int(e.size % StripeSize)
		if used == 0 {
			e.blocks = append(e.blocks, make([]byte, BlockSize)...)
		}
		n := min(len(data), StripeSize-used)
		block(e.blocks[len(e.blocks)-BlockSize:]).add(data[:n])
		data = data[n:]
		e.size += int64(n)
	}
}

// Blocks returns the blocks of the file, which has the given name.
func (e *Encoder) Blocks(file [16]byte) []byte {
	for stripe := range Stripes(e.size) {
		block(e.blocks[stripe*BlockSize:]).seal(Place{file, stripe})
	}
	return e.blocks
}
