package parity

import (
	"bytes"
	"crypto/subtle"
	"hash/crc32"
	"slices"
)

// Outcome is what Correct found in a stripe.
type Outcome struct {
	// Faults is how many sectors are bad at least, those of the record included.
	Faults int
	// Lost is set if the faults could not be corrected. The data is then as it was read.
	Lost bool
}

// Correct checks a stripe against its record, and returns it corrected if that can be.
// rec has RecordSize bytes. Both have zeros wherever they could not be read.
func Correct(at Place, data, rec []byte) ([]byte, Outcome) {
	r := record(rec)
	if r.isSealed(at) && r.matchesAll(data) {
		return data, Outcome{}
	}
	padded := make([]byte, StripeSize)
	copy(padded, data)
	if !r.isSealed(at) {
		return padded[:len(data)], correctWithoutSums(padded, len(data), r)
	}
	if !correctWithSums(padded, r) {
		return data, Outcome{Faults: 3, Lost: true}
	}
	return padded[:r.length()], Outcome{Faults: max(1, r.countFaults(data))}
}

func (r record) matchesAll(data []byte) bool {
	return len(data) == r.length() && r.countFaults(data) == 0
}

// countFaults counts the sectors, of data and of the parity, that fail their checksums.
func (r record) countFaults(data []byte) (faults int) {
	for i := 0; i*SectorSize < r.length(); i++ {
		if !r.matches(i, data[min(len(data), i*SectorSize):]) {
			faults++
		}
	}
	for i, sector := range r.parity() {
		if !r.matches(dataSectors+i, sector) {
			faults++
		}
	}
	return faults
}

// correctWithSums corrects a stripe that is padded with zeros, in place.
func correctWithSums(data []byte, r record) bool {
	clear(data[r.length():]) // something may have been appended
	sectors := slices.AppendSeq(make([][]byte, 0, dataSectors+paritySectors), slices.Chunk(data, SectorSize))
	sectors = append(sectors, r.parity()...)
	var bad []int
	for i, sector := range sectors {
		if !r.matches(i, sector) {
			bad = append(bad, i)
		}
	}
	return reconstruct(sectors, bad, r)
}

// matches reports whether the record has the checksum of sector i.
func (r record) matches(i int, sector []byte) bool {
	if i < dataSectors {
		sector = sector[:min(max(r.length()-i*SectorSize, 0), SectorSize, len(sector))]
	}
	return crc32.Checksum(sector, castagnoli) == r.sum(i)
}

// reconstruct overwrites the bad data sectors.
func reconstruct(sectors [][]byte, bad []int, r record) bool {
	rebuilt := slices.Clone(sectors)
	for _, i := range bad {
		rebuilt[i] = nil
	}
	if len(bad) > paritySectors || code().ReconstructData(rebuilt) != nil {
		return false
	}
	bad = slices.DeleteFunc(bad, func(i int) bool { return i >= dataSectors })
	if slices.ContainsFunc(bad, func(i int) bool { return !r.matches(i, rebuilt[i]) }) {
		return false
	}
	for _, i := range bad {
		copy(sectors[i], rebuilt[i])
	}
	return true
}

// correctWithoutSums handles a record whose first sector is bad. Only one more
// fault is allowed, and the two parity sectors are enough to find that.
func correctWithoutSums(data []byte, length int, r record) Outcome {
	actual := make(record, RecordSize)
	actual.add(data[:length])
	differences := actual.parity()
	differing := 0
	for i, stored := range r.parity() {
		subtle.XORBytes(differences[i], differences[i], stored)
		if !isZero(differences[i]) {
			differing++
		}
	}
	if differing < paritySectors { // a fault in the data shows in both
		return Outcome{Faults: 1 + differing}
	}
	// In a stripe of one sector, both parity sectors are copies of it. Wiped alike, they would outvote it.
	if bytes.Count(r, r[:1]) == RecordSize {
		return Outcome{Faults: 3, Lost: true}
	}
	i, found := findLoneFault(differences, length)
	// Two faults can look like one in a third sector, which what is left of the sums may clear.
	if !found || actual.sum(i) == r.sum(i) {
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
	effect := make(record, RecordSize)
	for i := 0; i*SectorSize < length; i++ {
		clear(effect)
		_ = code().EncodeIdx(differences[0], i, effect.parity()) // it fails only for unequal sizes
		if bytes.Equal(effect.parity()[1], differences[1]) {
			return i, true
		}
	}
	return 0, false
}
