// Package parity finds and corrects bad sectors in a file that never changes.
//
// The file is cut into stripes of 254 sectors. Each stripe has a record of three
// more: one of checksums, and two of Reed-Solomon parity. Any two bad sectors
// among the 257 can be corrected. docs/store-format.md gives the bytes.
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
	// StripeSize is how many of a file's bytes one record covers.
	StripeSize = dataSectors * SectorSize
	// RecordSize is that of a stripe's record.
	RecordSize = 3 * SectorSize

	dataSectors   = 254
	paritySectors = 2
)

// Where things lie in a record's first sector.
const (
	sumsOffset   = 0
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

// Size returns the size of the records of a file of the given size.
func Size(size int64) int64 { return Stripes(size) * RecordSize }

// Place identifies a stripe, so that no other's record passes for its own.
type Place struct {
	File   [16]byte
	Stripe int64
}

// record is a stripe's three sectors.
type record []byte

func (r record) length() int              { return int(le.Uint32(r[lengthOffset:])) }
func (r record) sum(sector int) uint32    { return le.Uint32(r[sumsOffset+4*sector:]) }
func (r record) setSum(i int, sum uint32) { le.PutUint32(r[sumsOffset+4*i:], sum) }

func (r record) parity() [][]byte {
	return [][]byte{r[SectorSize : 2*SectorSize], r[2*SectorSize : RecordSize]}
}

// add takes in the stripe's next bytes.
func (r record) add(data []byte) {
	length := r.length()
	for len(data) > 0 {
		sector, start := length/SectorSize, length%SectorSize
		piece := data[:min(len(data), SectorSize-start)]
		parity := r.parity()
		for i := range parity {
			parity[i] = parity[i][start:][:len(piece)]
		}
		_ = code().EncodeIdx(piece, sector, parity) // it fails only for unequal sizes
		r.setSum(sector, crc32.Update(r.sum(sector), castagnoli, piece))
		data, length = data[len(piece):], length+len(piece)
	}
	le.PutUint32(r[lengthOffset:], uint32(length))
}

func (r record) seal(at Place) {
	for i, sector := range r.parity() {
		r.setSum(dataSectors+i, crc32.Checksum(sector, castagnoli))
	}
	le.PutUint32(r[sealOffset:], r.rightSeal(at))
}

func (r record) rightSeal(at Place) uint32 {
	seed := crc32.Checksum(le.AppendUint64(at.File[:], uint64(at.Stripe)), castagnoli)
	return crc32.Update(seed, castagnoli, r[:sealOffset])
}

func (r record) isSealed(at Place) bool {
	return le.Uint32(r[sealOffset:]) == r.rightSeal(at) && r.length() <= StripeSize
}

// AreSealed reports whether records has each stripe's own record, for a file of the given name and size.
// It looks only at their first sectors.
func AreSealed(records []byte, file [16]byte, size int64) bool {
	if int64(len(records)) < Size(size) {
		return false
	}
	for stripe := range Stripes(size) {
		if !record(records[stripe*RecordSize:]).isSealed(Place{file, stripe}) {
			return false
		}
	}
	return true
}

// BlockOf returns the record of a stripe that holds data.
func BlockOf(at Place, data []byte) []byte {
	r := make(record, RecordSize)
	r.add(data)
	r.seal(at)
	return r
}

// Encoder computes a file's records while the file is written. The zero value is ready to use.
type Encoder struct {
	records []byte
	size    int64
}

// Add takes in the file's next bytes.
func (e *Encoder) Add(data []byte) {
	for len(data) > 0 {
		used := int(e.size % StripeSize)
		if used == 0 {
			e.records = append(e.records, make([]byte, RecordSize)...)
		}
		n := min(len(data), StripeSize-used)
		record(e.records[len(e.records)-RecordSize:]).add(data[:n])
		data = data[n:]
		e.size += int64(n)
	}
}

// Blocks returns the records of the file, which has the given name.
func (e *Encoder) Blocks(file [16]byte) []byte {
	for stripe := range Stripes(e.size) {
		record(e.records[stripe*RecordSize:]).seal(Place{file, stripe})
	}
	return e.records
}
