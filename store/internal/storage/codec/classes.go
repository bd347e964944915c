package codec

import "slices"

// Training moves small and large weights by about as much, which for a small one is many more
// of its steps. So the differences of 16-bit floats are coded in classes, by the size of their base.

const (
	classCount = 3
	// Below this size, the tables of more planes cost much of what they save.
	minClassedFrame = 32 << 10
)

// bounds has the least magnitude, as 15 bits, of each class and of what lies beyond.
type bounds [classCount + 1]uint16

// chooseBounds goes by a sample of a frame and of its base. It fails if classes would save little.
func (e *encoder) chooseBounds(residual, base []byte, hint Hint) (b bounds, ok bool) {
	if hint.Width() != 2 || len(base) < minClassedFrame {
		return b, false
	}
	var rooms [2][frameSampleSize]byte
	residual, base = sample(rooms[0][:], residual), sample(rooms[1][:], base)
	mantissaBits := 15 - hint.exponentBits()
	var counts [256]int
	for at := 0; at < len(base); at += 2 {
		counts[le.Uint16(base[at:])&0x7fff>>mantissaBits]++
	}
	// The classes start at the exponents nearest to these shares of the weights.
	b[classCount] = 1 << 15
	for class, percent := range [classCount - 1]int{12, 45} {
		exponent, left := 0, len(base)/2*percent/100
		for ; left > counts[exponent]/2; exponent++ {
			left -= counts[exponent]
		}
		b[class+1] = uint16(exponent << mantissaBits)
	}
	low, marks := e.planes[:len(base)/2], e.planes[frameSampleSize:][:marksSize(len(base)/2)]
	split2(low, e.spare[:len(low)], residual, 0)
	together, apart := survey(low).codedSize(len(low)), 0
	for class := range classCount {
		markRange(marks, base, b[class], b[class+1])
		members := gather(e.spare[:len(low)], marks, low)
		apart += survey(members).codedSize(len(members))
	}
	return b, apart+len(low)/50 < together
}

// appendClasses appends, for each class, the planes of its elements.
func (e *encoder) appendClasses(dst, residual, base []byte, b bounds) []byte {
	for _, bound := range b[1:classCount] {
		dst = le.AppendUint16(dst, bound)
	}
	n := len(residual) / 2
	planes := split(e.planes[:], residual[:2*n], planes2, nil)
	marks, spare := cut(e.spare[:], marksSize(n))
	room, spare := cut(spare, n)
	for class := range classCount {
		markRange(marks, base, b[class], b[class+1])
		for _, plane := range planes[:2] {
			dst = e.appendPlane(dst, gather(room, marks, plane), spare, sparsePlane)
		}
	}
	return append(dst, residual[2*n:]...)
}

// decodeClasses reverses appendClasses.
func (d *decoder) decodeClasses(dst, body, base []byte) bool {
	if len(body) < 2*(classCount-1) {
		return false
	}
	b := bounds{classCount: 1 << 15}
	for class := 1; class < classCount; class++ {
		b[class], body = le.Uint16(body), body[2:]
	}
	if !slices.IsSorted(b[:]) {
		return false
	}
	n := len(dst) / 2
	marks, spare := cut(d.spare[:], marksSize(n))
	clear(d.planes[:2*n])
	for class := range classCount {
		markRange(marks, base, b[class], b[class+1])
		for _, plane := range [][]byte{d.planes[:n], d.planes[n : 2*n]} {
			if len(body) >= 2 && body[0] == constantPlane && body[1] == 0 { // the usual high bytes
				body = body[2:]
			} else if rest, ok := d.readExceptions(plane, marks, spare, body, sparsePlane); ok {
				body = rest
			} else {
				return false
			}
		}
	}
	join2(dst, d.planes[:n], d.planes[n:2*n], 0)
	return len(body) == len(dst)%2 && copy(dst[2*n:], body) == len(body)
}

// markRange marks the 16-bit floats whose magnitudes are at least low and less than high.
func markRange(marks, floats []byte, low, high uint16) {
	done := markRangeVector(marks, floats, low, high)
	clear(marks[done/8:])
	for i := uint(done); i < uint(len(floats)/2); i++ {
		if le.Uint16(floats[2*i:])&0x7fff-low < high-low {
			marks[i/8] |= 1 << (i % 8)
		}
	}
}
