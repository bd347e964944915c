package codec

import "math/bits"

// maxShift is the most low bits that a difference may drop.
func maxShift(width int) int {
	if width == 1 {
		return 0 // AVX2 cannot shift bytes
	}
	return 8*width - 1
}

// unusedLowBits counts the low bits that are zero in every element, as in
// f32 that holds only bf16 or f16 values.
func unusedLowBits(raw []byte, width int) int {
	var used uint64
	for i := 0; i+width <= len(raw) && used&1 == 0 && width > 1; i += width {
		used |= load(raw[i:], width)
	}
	return min(bits.TrailingZeros64(used), maxShift(width))
}

// difference writes, for each element, how many steps of 1<<shift lead from
// base's value to raw's, zigzag-coded. Bytes after the last element are copied.
func difference(dst, raw, base []byte, width, shift int) {
	i := differenceVector(dst, raw, base, width, shift)
	// At the top of 64 bits, elements of every width wrap and carry a sign alike.
	up := uint(64-8*width) & 63
	down := (up + uint(shift)) & 63
	kept := ^uint64(0) << down
	for ; i+width <= len(raw); i += width {
		d := ordered(load(raw[i:], width)<<up, kept) - ordered(load(base[i:], width)<<up, kept)
		store(dst[i:], width, (d<<1^uint64(int64(d)>>63))>>down)
	}
	copy(dst[i:], raw[i:])
}

// addDifference undoes difference in place.
func addDifference(dst, base []byte, width, shift int) {
	i := addDifferenceVector(dst, base, width, shift)
	up := uint(64-8*width) & 63
	down := (up + uint(shift)) & 63
	kept := ^uint64(0) << down
	for ; i+width <= len(dst); i += width {
		z := load(dst[i:], width)
		x := ordered(load(base[i:], width)<<up, kept) + (z>>1^-(z&1))<<down
		store(dst[i:], width, ordered(x, kept)>>up)
	}
}

// ordered maps the kept bits of a float to a signed integer of the same
// order, and back.
func ordered(x, kept uint64) uint64 { return (x ^ uint64(int64(x)>>63)>>1) & kept }

func load(b []byte, width int) uint64 {
	switch width {
	case 1:
		return uint64(b[0])
	case 2:
		return uint64(le.Uint16(b))
	case 4:
		return uint64(le.Uint32(b))
	}
	return le.Uint64(b)
}

func store(b []byte, width int, x uint64) {
	switch width {
	case 1:
		b[0] = byte(x)
	case 2:
		le.PutUint16(b, uint16(x))
	case 4:
		le.PutUint32(b, uint32(x))
	default:
		le.PutUint64(b, x)
	}
}
