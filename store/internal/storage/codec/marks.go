package codec

import "math/bits"

// Marks are a bit for each byte of a plane, lowest bit first. They pick out
// the exceptions, which are stored apart from the rest.

// scatterSlack is how far past the last exception scatter may read.
const scatterSlack = 64

// escape is the nibble of a byte outside the window, and so the window's length.
const escape = 15

func marksSize(n int) int { return (n + 7) / 8 }

// markOthers marks the bytes that are not common.
func markOthers(marks, plane []byte, common byte) {
	done := markOthersVector(marks, plane, common)
	clear(marks[done/8:])
	for i := done; i < len(plane); i++ {
		marks[i/8] |= min(plane[i]^common, 1) << (i % 8)
	}
}

// packNibbles stores each byte as a nibble, its distance from low, and marks
// those that lie too far.
func packNibbles(packed, marks, plane []byte, low byte) {
	done := packNibblesVector(packed, marks, plane, low)
	clear(packed[done/2:])
	clear(marks[done/8:])
	for i := uint(done); i < uint(len(plane)); i++ {
		nibble := min(plane[i]-low, escape)
		packed[i/2] |= nibble << (i % 2 * 4)
		if nibble == escape {
			marks[i/8] |= 1 << (i % 8)
		}
	}
}

// unpackNibbles undoes packNibbles, but for the bytes that it marks.
func unpackNibbles(plane, marks, packed []byte, low byte) {
	done := unpackNibblesVector(plane, marks, packed, low)
	clear(marks[done/8:])
	for i := uint(done); i < uint(len(plane)); i++ {
		nibble := packed[i/2] >> (i % 2 * 4) & 15
		plane[i] = low + nibble
		if nibble == escape {
			marks[i/8] |= 1 << (i % 8)
		}
	}
}

// gather returns the marked bytes of plane, within room, which is as long as plane.
func gather(room, marks, plane []byte) []byte {
	done, n := gatherVector(room, marks, plane)
	for i := done / 8; i < len(marks); i++ {
		for m := marks[i]; m != 0; m &= m - 1 {
			room[n] = plane[8*i+bits.TrailingZeros8(m)]
			n++
		}
	}
	return room[:n]
}

// scatter undoes gather. exceptions has a byte for each mark, then the slack.
func scatter(plane, marks, exceptions []byte) {
	done, n := scatterVector(plane, marks, exceptions)
	for i := done / 8; i < len(marks); i++ {
		for m := marks[i]; m != 0; m &= m - 1 {
			plane[8*i+bits.TrailingZeros8(m)] = exceptions[n]
			n++
		}
	}
}

func countMarks(marks []byte) int {
	done, n := countMarksVector(marks)
	for marks = marks[done:]; len(marks) >= 8; marks = marks[8:] {
		n += bits.OnesCount64(le.Uint64(marks))
	}
	for _, m := range marks {
		n += bits.OnesCount8(m)
	}
	return n
}
