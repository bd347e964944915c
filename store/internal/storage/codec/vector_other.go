//go:build !amd64 || purego

package codec

// Without assembly, a vector is a 64-bit word.

var useVectors = true

const vectorSize = 8

const (
	byteOnes  = 0x0101010101010101
	byteSigns = 0x8080808080808080
	wordOnes  = 0x0001000100010001
)

// spreadBytes moves 4 bytes to the even places, and spreadWords 2 words.
func spreadBytes(x uint32) uint64 { w := spreadWords(x); return (w | w<<8) & 0x00ff00ff00ff00ff }
func spreadWords(x uint32) uint64 { return (uint64(x) | uint64(x)<<16) & 0x0000ffff0000ffff }

// evenBytes and evenWords undo them.
func evenBytes(x uint64) uint32 { x &= 0x00ff00ff00ff00ff; return evenWords(x | x>>8) }
func evenWords(x uint64) uint32 { x &= 0x0000ffff0000ffff; return uint32(x | x>>16) }

// turnLeft and turnRight rotate each 16 bits by 0 or 1.
func turnLeft(x uint64, rotation int) uint64 {
	carried := x & (uint64(rotation) * wordOnes << 15)
	return (x^carried)<<(rotation&1) | carried>>15
}

func turnRight(x uint64, rotation int) uint64 {
	carried := x & (uint64(rotation) * wordOnes)
	return (x^carried)>>(rotation&1) | carried<<15
}

// add and subtract carry nothing past the top bits of elements, given in signs.
func add(a, b, signs uint64) uint64      { return (a&^signs + b&^signs) ^ (a^b)&signs }
func subtract(a, b, signs uint64) uint64 { return ((a | signs) - b&^signs) ^ (a^^b)&signs }

// signMarks makes a mark of each byte's top bit.
func signMarks(x uint64) byte { return byte(x & byteSigns * 0x0002040810204081 >> 56) }

// atLeast sets the top bit of each byte that is limit or more, for a limit up to 128.
func atLeast(x, limit uint64) uint64 { return (x&^byteSigns + (128-limit)*byteOnes | x) & byteSigns }

func get32(b []byte, i int) uint32    { return le.Uint32(b[i : i+4 : i+4]) }
func get64(b []byte, i int) uint64    { return le.Uint64(b[i : i+8 : i+8]) }
func put32(b []byte, i int, x uint32) { le.PutUint32(b[i:i+4:i+4], x) }
func put64(b []byte, i int, x uint64) { le.PutUint64(b[i:i+8:i+8], x) }

func split2Vector(p0, p1, src []byte, rotation int) int {
	n := vectorPart(len(p0))
	for i := 0; i < n; i += 4 {
		x := turnLeft(get64(src, 2*i), rotation)
		put32(p0, i, evenBytes(x))
		put32(p1, i, evenBytes(x>>8))
	}
	return n
}

func join2Vector(dst, p0, p1 []byte, rotation int) int {
	n := vectorPart(len(p0))
	for i := 0; i < n; i += 4 {
		put64(dst, 2*i, turnRight(spreadBytes(get32(p0, i))|spreadBytes(get32(p1, i))<<8, rotation))
	}
	return n
}

func split4Vector(p0, p1, p2, p3, src []byte, rotation int) int {
	n := vectorPart(len(p0))
	for i := 0; i < n; i += 4 {
		a, b := get64(src, 4*i), get64(src, 4*i+8)
		low := uint64(evenWords(a)) | uint64(evenWords(b))<<32
		top := turnLeft(uint64(evenWords(a>>16))|uint64(evenWords(b>>16))<<32, rotation)
		put32(p0, i, evenBytes(low))
		put32(p1, i, evenBytes(low>>8))
		put32(p2, i, evenBytes(top))
		put32(p3, i, evenBytes(top>>8))
	}
	return n
}

func join4Vector(dst, p0, p1, p2, p3 []byte, rotation int) int {
	n := vectorPart(len(p0))
	for i := 0; i < n; i += 4 {
		low := spreadBytes(get32(p0, i)) | spreadBytes(get32(p1, i))<<8
		top := turnRight(spreadBytes(get32(p2, i))|spreadBytes(get32(p3, i))<<8, rotation)
		put64(dst, 4*i, spreadWords(uint32(low))|spreadWords(uint32(top))<<16)
		put64(dst, 4*i+8, spreadWords(uint32(low>>32))|spreadWords(uint32(top>>32))<<16)
	}
	return n
}

// lanes describe the elements in a word.
type lanes struct {
	signs, kept uint64
	signAt      uint
}

func newLanes(width, shift int) lanes {
	ones, signAt := lowBits(width), uint(8*width-1)
	return lanes{ones << signAt, ^(ones<<shift - ones), signAt}
}

// belowSigns has, in each negative element of x, all bits set but the sign.
func (l lanes) belowSigns(x uint64) uint64 { return x&l.signs - x&l.signs>>(l.signAt&63) }

func (l lanes) ordered(x uint64) uint64 { return (x ^ l.belowSigns(x)) & l.kept }

func differenceVector(dst, raw, base []byte, width, shift int) int {
	n, l := vectorPart(len(raw)), newLanes(width, shift)
	for i := 0; i < n; i += 8 {
		d := subtract(l.ordered(get64(raw, i)), l.ordered(get64(base, i)), l.signs)
		z := d&^l.signs<<1 ^ (d&l.signs | l.belowSigns(d))
		put64(dst, i, z&l.kept>>(shift&63))
	}
	return n
}

func addDifferenceVector(dst, base []byte, width, shift int) int {
	n, l := vectorPart(len(dst)), newLanes(width, shift)
	for i := 0; i < n; i += 8 {
		z := get64(dst, i)
		odd := z << (l.signAt & 63) & l.signs
		d := (z>>1&^l.signs ^ (odd | l.belowSigns(odd))) << (shift & 63) & l.kept
		put64(dst, i, l.ordered(add(l.ordered(get64(base, i)), d, l.signs)))
	}
	return n
}

func markOthersVector(marks, plane []byte, common byte) int {
	n := vectorPart(len(plane))
	for i := range n / 8 {
		marks[i] = signMarks(atLeast(get64(plane, 8*i)^uint64(common)*byteOnes, 1))
	}
	return n
}

func markRangeVector(marks, floats []byte, low, high uint16) int {
	const ones, signs = 0x0001000100010001, 0x8000800080008000
	// With its sign set, a magnitude keeps that bit if no more is taken from it than it has.
	inRange := func(word uint64) byte {
		word |= signs
		within := (word - uint64(low)*ones) &^ (word - uint64(high)*ones) & signs
		return byte(within >> 15 * 0x1000200040008000 >> 60)
	}
	n := vectorPart(len(floats) / 2)
	for i := range n / 8 {
		marks[i] = inRange(get64(floats, 16*i)) | inRange(get64(floats, 16*i+8))<<4
	}
	return n
}

func packNibblesVector(packed, marks, plane []byte, low byte) int {
	n := vectorPart(len(plane))
	for i := range n / 8 {
		x := subtract(get64(plane, 8*i), uint64(low)*byteOnes, byteSigns)
		escaped := atLeast(x, escape)
		x = x&(15*byteOnes) | escaped>>7*escape
		put32(packed, 4*i, evenBytes(x|x>>4))
		marks[i] = signMarks(escaped)
	}
	return n
}

func unpackNibblesVector(plane, marks, packed []byte, low byte) int {
	n := vectorPart(len(plane))
	for i := range n / 8 {
		x := spreadBytes(get32(packed, 4*i))
		x = (x | x<<4) & (15 * byteOnes)
		put64(plane, 8*i, add(x, uint64(low)*byteOnes, byteSigns))
		marks[i] = signMarks(atLeast(x, escape))
	}
	return n
}

// Words are no help with these.
func gatherVector(_, _, _ []byte) (done, n int)  { return 0, 0 }
func scatterVector(_, _, _ []byte) (done, n int) { return 0, 0 }
func countMarksVector([]byte) (done, n int)      { return 0, 0 }

func blockHeightsVector(*[groupBlocks]float64, [][]byte, int, int) (ok bool) { return false }

func castVector(Cast, []byte, []byte) int { return 0 }

var useAVX512 = false

func streamVector([]byte, []byte, *codeTable) (done, written int, recent uint64) { return 0, 0, 0 }
