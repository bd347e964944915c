package quant

// parts is by the number of bits in a code.
var parts = [9][]*Block{
	2: {pairs(0)}, 3: {pairs(0)}, 4: {pairs(0)},
	5: {pairs(1), {Values: 32, Bytes: 4, bits: []bits{{0, 1, 1, 0}}}},
	6: {pairs(2), {Values: 64, Bytes: 16, bits: []bits{{0, 16, 2, 0}}}},
}

func pairs(shift int) *Block { return &Block{Values: 32, Bytes: 16, bits: []bits{{0, 16, 4, shift}}} }

// Parts returns blocks without fields, which hold the top four bits of b's codes, two to a byte, and then any
// others, which are nearly random. A coder of bytes so has half the work. Codes that fill a byte have no parts.
func (b *Block) Parts() []*Block {
	width := 0
	for _, where := range b.bits {
		width += where.width
	}
	return parts[width]
}
