package codec

import "bytes"

// minZstdSize spares the span of a single chunk, which is little more than a hash.
const minZstdSize = 40

// suitsZstd reports whether zstd, which is slow, has a chance against planes
// that take planesSize bytes.
func suitsZstd(raw []byte, hint Hint, planesSize int) bool {
	switch {
	case hint == Bytes:
		return len(raw) > minZstdSize
	case planesSize <= len(raw)/1024+maxWidth:
		return false
	case planesSize < len(raw)/4:
		return true // masks, ramps and the like
	case (hint == Ints || hint == Int8) && planesSize < len(raw)/2:
		return true // wide integers, whose pattern of zero bytes one plane cannot show
	}
	// A phrase on which the planes spend 28 bits hardly recurs by chance.
	phraseSize := 8
	if planesSize*64 < len(raw)*28 {
		phraseSize = 16
	}
	l, _ := hint.layouts()
	return repeats(raw, phraseSize, min(l.width(), 2))
}

// repeats reports whether a fair part of raw recurs at a multiple of unit.
// Zeros do not count: sparse planes serve them well.
//
// It notes phrases at a fixed stride and looks up others at scattered places,
// so that a long repeat lines up somewhere, whatever its distance.
func repeats(raw []byte, phraseSize, unit int) bool {
	const tableBits, enough = 12, 2
	noteStride, seekStride := 64*unit, 128
	if len(raw) < FrameSize/4 {
		noteStride, seekStride = 16*unit, 32
	}
	hash := func(phrase []byte) uint64 {
		return (le.Uint64(phrase) + le.Uint64(phrase[len(phrase)-8:])>>7) * 0x9e3779b97f4a7c15
	}
	// A note is a place in the frame, below more bits of the hash, which spare most comparisons.
	var notes [1 << tableBits]uint32
	for at := 0; at+phraseSize <= len(raw); at += noteStride {
		h := hash(raw[at : at+phraseSize])
		notes[h>>(64-tableBits)] = uint32(h>>20)&^(FrameSize-1) | uint32(at)
	}
	found := 0
	for i := range (len(raw) - phraseSize) / seekStride {
		at := (i*seekStride + jitter(i, seekStride)) &^ (unit - 1)
		phrase := raw[at : at+phraseSize]
		h := hash(phrase)
		other := int(notes[h>>(64-tableBits)] ^ uint32(h>>20)&^(FrameSize-1))
		if other < FrameSize && other != at && bytes.HasPrefix(raw[other:], phrase) && (phrase[0] != 0 || !isConstant(phrase)) {
			if found++; found == enough {
				return true
			}
		}
	}
	return false
}
