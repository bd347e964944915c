package parity

import (
	"bytes"
	"crypto/subtle"
	"hash/crc32"
	"slices"
)

// Outcome is what Correct found in a stripe.
type Outcome struct {
	// Faults is how many sectors are bad at least, those of the block included.
	Faults int
	// Lost is set if the faults could not be corrected. The data is then as it was read.
	Lost bool
}

// Correct checks a stripe against its block, and returns it corrected if that can be.
// parityBlock has BlockSize bytes. Both have zeros wherever they could not be read.
func Correct(at Place, data, parityBlock []byte) ([]byte, Outcome) {
	b := block(parityBlock)
	if b.isSealed(at) && b.matchesAll(data) {
		return data, Outcome{}
	}
	padded := make([]byte, StripeSize)
	copy(padded, data)
	if !b.isSealed(at) {
		return padded[:len(data)], correctWithoutSums(padded, len(data), b)
	}
	if !correctWithSums(padded, b) {
		return data, Outcome{Faults: 3, Lost: true}
	}
	return padded[:b.length()], Outcome{Faults: max(1, b.countFaults(data))}
}

func (b block) matchesAll(data []byte) bool {
	return len(data) == b.length() && b.countFaults(data) == 0
}

// countFaults counts the sectors, of data and of the parity, that fail their checksums.
func (b block) countFaults(data []byte) (faults int) {
	for i := 0; i*SectorSize < b.length(); i++ {
		if !b.matches(i, data[min(len(data), i*SectorSize):]) {
			faults++
		}
	}
	for i, sector := range b.parity() {
		if !b.matches(dataSectors+i, sector) {
			faults++
		}
	}
	return faults
}

// correctWithSums corrects a stripe that is padded with zeros, in place.
func correctWithSums(data []byte, b block) bool {
	clear(data[b.length():]) // something may have been appended
	sectors := slices.AppendSeq(make([][]byte, 0, dataSectors+paritySectors), slices.Chunk(data, SectorSize))
	sectors = append(sectors, b.parity()...)
	var bad []int
	for i, sector := range sectors {
		if !b.matches(i, sector) {
			bad = append(bad, i)
		}
	}
	return reconstruct(sectors, bad, b)
}

// matches reports whether the block has the checksum of sector i.
func (b block) matches(i int, sector []byte) bool {
	if i < dataSectors {
		sector = sector[:min(max(b.length()-i*SectorSize, 0), SectorSize, len(sector))]
	}
	return crc32.Checksum(sector, castagnoli) == b.sum(i)
}

// reconstruct overwrites the bad data sectors.
func reconstruct(sectors [][]byte, bad []int, b block) bool {
	rebuilt := slices.Clone(sectors)
	for _, i := range bad {
		rebuilt[i] = nil
	}
	if len(bad) > paritySectors || code().ReconstructData(rebuilt) != nil {
		return false
	}
	bad = slices.DeleteFunc(bad, func(i int) bool { return i >= dataSectors })
	if slices.ContainsFunc(bad, func(i int) bool { return !b.matches(i, rebuilt[i]) }) {
		return false
	}
	for _, i := range bad {
		copy(sectors[i], rebuilt[i])
	}
	return true
}

// correctWithoutSums handles a block whose first sector is bad. Only one more
// fault is allowed, and the two parity sectors are enough to find that.
func correctWithoutSums(data []byte, length int, b block) Outcome {
	actual := make(block, BlockSize)
	actual.add(data[:length])
	differences := actual.parity()
	differing := 0
	for i, stored := range b.parity() {
		subtle.XORBytes(differences[i], differences[i], stored)
		if !isZero(differences[i]) {
			differing++
		}
	}
	if differing < paritySectors { // a fault in the data shows in both
		return Outcome{Faults: 1 + differing}
	}
	// In a stripe of one sector, both parity sectors are copies of it. Wiped alike, they would outvote it.
	if bytes.Count(b, b[:1]) == BlockSize {
		return Outcome{Faults: 3, Lost: true}
	}
	i, found := findLoneFault(differences, length)
	// Two faults can look like one in a third sector, which what is left of the sums may clear.
	if !found || actual.sum(i) == b.sum(i) {
		return Outcome{Faults: 3, Lost: true}
	}
	if padding := differences[0][min(length-i*SectorSize, SectorSize):]; !isZero(padding) { // no fault lies past the end
		return Outcome{Faults: 3, Lost: true}
	}
	sector := data[i*SectorSize:][:SectorSize]
	subtle.XORBytes(sector, sector, differences[0])
	return Outcome{Faults: 2}
}

func isZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

// findLoneFault returns the data sector in which the first difference would cause the second.
func findLoneFault(differences [][]byte, length int) (sector int, found bool) {
	effect := make(block, BlockSize)
	for i := 0; i*SectorSize < length; i++ {
		clear(effect)
		_ = code().EncodeIdx(differences[0], i, effect.parity()) // it fails only for unequal sizes
		if bytes.Equal(effect.parity()[1], differences[1]) {
			return i, true
		}
	}
	return 0, false
}

// Matches reports whether whole stripes of a file, which start at offset, have no fault. blocks are those of the whole file.
func Matches(file [16]byte, data []byte, offset int64, blocks []byte) bool {
	at := Place{file, offset / StripeSize}
	for stripe := range slices.Chunk(data, StripeSize) {
		if b := block(blocks[at.Stripe*BlockSize:][:BlockSize]); !b.isSealed(at) || !b.matchesAll(stripe) {
			return false
		}
		at.Stripe++
	}
	return true
}
