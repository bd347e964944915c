// Package quant knows how quantized types hold their codes, and predicts the codes from weights.
//
// Stored bytes depend on every prediction, so each gives the same bits on every platform
// and in every version of tensorfs. That is why products are converted to float32 before
// they are added to: Go would otherwise fuse the two steps on some processors.
//
// Values are little-endian float32s, and a code is a byte.
package quant

import (
	"encoding/binary"
	"math"
)

var le = binary.LittleEndian

// Block is one of ggml's block types.
type Block struct {
	// A block holds Values weights in Bytes bytes.
	Values, Bytes int
	// Fields are its bytes other than the codes.
	Fields []Field

	bits []bits
	grid *grid
	// scales reads the groups of one block, which have groupLength values each. It is nil where a block
	// starts with its only scale, as an f16.
	scales      func(groups []group, block []byte)
	groupLength int
}

// Field is a run of bytes in a block that are alike, and so compress together.
type Field struct{ Offset, Size int }

// bits says where a block holds some bits of all its codes. From offset on, each run of
// bytes has those of as many codes in its lowest bits, of the next ones above those, and so on.
type bits struct {
	offset, run int
	// The bits are width in number, and the lowest is bit shift of the code.
	width, shift int
}

// group says that a weight is scale times its code's level, plus offset.
type group struct{ scale, offset float32 }

// The block types.
var (
	Q40 = &Block{32, 18, singly(0, 2), []bits{{2, 16, 4, 0}}, linear(8, 15), nil, 32}
	Q41 = &Block{32, 20, singly(0, 4), []bits{{4, 16, 4, 0}}, linear(0, 15), scaleAndOffset, 32}
	Q50 = &Block{32, 22, singly(0, 2), []bits{{6, 16, 4, 0}, {2, 1, 1, 4}}, linear(16, 31), nil, 32}
	Q51 = &Block{32, 24, singly(0, 4), []bits{{8, 16, 4, 0}, {4, 1, 1, 4}}, linear(0, 31), scaleAndOffset, 32}
	Q80 = &Block{32, 34, singly(0, 2), []bits{{2, 32, 8, 0}}, int8Grid, nil, 32}

	Q2K = &Block{256, 84, append(singly(80, 4), Field{0, 16}), []bits{{16, 32, 2, 0}}, linear(0, 3), q2KScales, 16}
	Q3K = &Block{256, 110, append(singly(108, 2), Field{96, 8}, Field{104, 4}), []bits{{32, 32, 2, 0}, {0, 32, 1, 2}}, linear(4, 7), q3KScales, 16}
	Q4K = &Block{256, 144, q4KFields, []bits{{16, 32, 4, 0}}, linear(0, 15), q4KScales, 32}
	Q5K = &Block{256, 176, q4KFields, []bits{{48, 32, 4, 0}, {16, 32, 1, 4}}, linear(0, 31), q4KScales, 32}
	Q6K = &Block{256, 210, append(singly(208, 2), Field{192, 16}), []bits{{0, 64, 4, 0}, {128, 32, 2, 4}}, linear(32, 63), q6KScales, 16}

	IQ4NL = &Block{32, 18, singly(0, 2), []bits{{2, 16, 4, 0}}, iq4Grid, nil, 32}
	IQ4XS = &Block{256, 136, append(singly(0, 2), Field{2, 2}, Field{4, 4}), []bits{{8, 16, 4, 0}}, iq4Grid, iq4XSScales, 32}
	MXFP4 = &Block{32, 17, singly(0, 1), []bits{{1, 16, 4, 0}}, fp4Grid, powerOfTwo, 32}
)

var (
	q4KFields = append(singly(0, 4), Field{4, 4}, Field{8, 4}, Field{12, 4})

	iq4Grid = uneven([]float32{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113})
	fp4Grid = uneven([]float32{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12})
)

// singly makes a field of each byte, as those of a float are not alike.
func singly(offset, size int) (fields []Field) {
	for i := range size {
		fields = append(fields, Field{offset + i, 1})
	}
	return fields
}

func scaleAndOffset(groups []group, block []byte) { groups[0] = group{half(block), half(block[2:])} }

func powerOfTwo(groups []group, block []byte) {
	groups[0] = group{float32(math.Ldexp(1, int(block[0])-128)), 0}
}

func q2KScales(groups []group, block []byte) {
	scale, offset := half(block[80:]), -half(block[82:])
	for i, both := range block[:16] {
		groups[i] = group{scale * float32(both&15), offset * float32(both>>4)}
	}
}

func q3KScales(groups []group, block []byte) {
	scale := half(block[108:])
	for i := range 16 {
		low, high := block[96+i%8]>>(i/8*4)&15, block[104+i%4]>>(i/4*2)&3
		groups[i] = group{scale * float32(int(low|high<<4)-32), 0}
	}
}

func q4KScales(groups []group, block []byte) {
	scale, offset := half(block), -half(block[2:])
	for i := range 4 {
		scales, offsets, lows := block[4+i], block[8+i], block[12+i]
		groups[i] = group{scale * float32(scales&63), offset * float32(offsets&63)}
		groups[i+4] = group{scale * float32(scales>>6<<4|lows&15), offset * float32(offsets>>6<<4|lows>>4)}
	}
}

func q6KScales(groups []group, block []byte) {
	scale := half(block[208:])
	for i, factor := range block[192:208] {
		groups[i] = group{scale * float32(int8(factor)), 0}
	}
}

func iq4XSScales(groups []group, block []byte) {
	scale, highs, lows := half(block), uint32(le.Uint16(block[2:])), le.Uint32(block[4:])
	for i := range 8 {
		factor := int(lows>>(4*i)&15|highs>>(2*i)&3<<4) - 32
		groups[i] = group{scale * float32(factor), 0}
	}
}

func half(b []byte) float32 { return math.Float32frombits(WidenF16(le.Uint16(b))) }

// WidenF16 returns the bits of an f16 as a float32. A NaN keeps its payload.
func WidenF16(x uint16) uint32 {
	sign, magnitude := uint32(x)&0x8000<<16, uint32(x)&0x7fff
	switch {
	case magnitude >= 0x7c00:
		return sign | 0xff<<23 | magnitude<<13
	case magnitude >= 1<<10:
		return sign | (magnitude<<13 + (127-15)<<23)
	}
	return sign | math.Float32bits(float32(magnitude)/(1<<24)) // a subnormal, and exact
}
