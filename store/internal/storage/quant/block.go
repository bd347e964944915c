package quant

import "sync"

// Batch is the most values that Predict and Dequantize take at once. So many stay in the fastest cache.
const Batch = 4096

type room struct {
	groups [Batch / 16]group
	codes  [Batch]byte
}

var rooms = sync.Pool{New: func() any { return new(room) }}

// Predict fills codes with those that are nearest to values, going by the fields of blocks.
func (b *Block) Predict(codes, values, blocks []byte) {
	room := rooms.Get().(*room)
	defer rooms.Put(room)
	b.grid.quantize(codes, values, b.groups(room.groups[:], blocks), b.groupLength)
}

// Dequantize fills values with the weights of blocks.
func (b *Block) Dequantize(values, blocks []byte) {
	room := rooms.Get().(*room)
	defer rooms.Put(room)
	codes := room.codes[:len(blocks)/b.Bytes*b.Values]
	b.Unpack(codes, blocks)
	b.grid.dequantize(values, codes, b.groups(room.groups[:], blocks), b.groupLength)
}

func (b *Block) groups(room []group, blocks []byte) []group {
	perBlock, n := b.Values/b.groupLength, 0
	if b.scales == nil { // a call would cost more than the rest of so short a block
		for ; len(blocks) >= b.Bytes; blocks, n = blocks[b.Bytes:], n+1 {
			room[n] = group{half(blocks), 0}
		}
	}
	for ; len(blocks) >= b.Bytes; blocks, n = blocks[b.Bytes:], n+perBlock {
		b.scales(room[n:], blocks)
	}
	return room[:n]
}

// Unpack fills codes with those of blocks.
func (b *Block) Unpack(codes, blocks []byte) {
	clear(codes)
	b.AddBits(codes, blocks)
}

// AddBits is Unpack for codes that have other bits already.
func (b *Block) AddBits(codes, blocks []byte) {
	count := len(codes) / b.Values
	for _, where := range b.bits {
		if where.run == 1 {
			b.unpackSingleBits(codes, blocks, where)
			continue
		}
		for first := 0; first < b.Values && count > 0; first += lanes {
			offset, shift := where.place(first)
			moveBits(strided{codes[first:], b.Values, where.shift}, strided{blocks[offset:], b.Bytes, shift}, where.width, count)
		}
	}
}

// Pack puts codes into blocks, which have zeros in their place.
func (b *Block) Pack(blocks, codes []byte) {
	count := len(codes) / b.Values
	for _, where := range b.bits {
		if where.run == 1 {
			b.packSingleBits(blocks, codes, where)
			continue
		}
		for first := 0; first < b.Values && count > 0; first += lanes {
			offset, shift := where.place(first)
			moveBits(strided{blocks[offset:], b.Bytes, shift}, strided{codes[first:], b.Values, where.shift}, where.width, count)
		}
	}
}

// place returns the byte of a block that has a code's bits, and the lowest of them.
func (w bits) place(code int) (offset, shift int) {
	perRun := w.run * 8 / w.width
	return w.offset + code/perRun*w.run + code%w.run, code % perRun / w.run * w.width
}

const ones = 0x0101010101010101

// unpackSingleBits is for blocks of 32 values.
func (b *Block) unpackSingleBits(codes, blocks []byte, where bits) {
	if len(codes) == 0 || unpackSingleBitsVector(codes, blocks[where.offset:], b.Bytes, where.shift) {
		return
	}
	for ; len(codes) >= b.Values; codes, blocks = codes[b.Values:], blocks[b.Bytes:] {
		for i, eight := range blocks[where.offset:][:b.Values/8] {
			// Byte k keeps bit k, and the sum carries that to the byte's top.
			spread := (uint64(eight)*ones&0x8040201008040201 + 0x7f*ones) >> 7 & ones
			le.PutUint64(codes[8*i:], le.Uint64(codes[8*i:])|spread<<(where.shift&7))
		}
	}
}

// packSingleBits is for blocks of 32 values.
func (b *Block) packSingleBits(blocks, codes []byte, where bits) {
	if len(codes) == 0 || packSingleBitsVector(blocks[where.offset:], b.Bytes, codes, where.shift) {
		return
	}
	for ; len(codes) >= b.Values; codes, blocks = codes[b.Values:], blocks[b.Bytes:] {
		packed := blocks[where.offset:][:b.Values/8]
		for i := range packed {
			// The product has the bit of byte k as bit k of its top byte.
			packed[i] = byte(le.Uint64(codes[8*i:]) >> (where.shift & 7) & ones * 0x0102040810204080 >> 56)
		}
	}
}

// lanes is how many bytes moveBits takes from each block.
const lanes = 16

// strided is the bits from shift on of lanes bytes, which recur every stride bytes of data.
type strided struct {
	data          []byte
	stride, shift int
}

// moveBits adds width bits of src to dst, in each of count blocks.
func moveBits(dst, src strided, width, count int) {
	mask := ones * (1<<width - uint64(1))
	if moveBitsVector(dst, src, mask, count) {
		return
	}
	for i := range count {
		to, from := dst.data[i*dst.stride:][:lanes], src.data[i*src.stride:][:lanes]
		le.PutUint64(to, le.Uint64(to)|le.Uint64(from)>>(src.shift&7)&mask<<(dst.shift&7))
		le.PutUint64(to[8:], le.Uint64(to[8:])|le.Uint64(from[8:])>>(src.shift&7)&mask<<(dst.shift&7))
	}
}

// Add adds each of other to its code, modulo 256.
func Add(codes, other []byte) { addSigned(codes, other, 1) }

// Subtract undoes Add.
func Subtract(codes, other []byte) { addSigned(codes, other, 0xff) }

func addSigned(codes, other []byte, sign byte) {
	for i := addVector(codes, other, sign); i < len(codes); i++ {
		codes[i] += other[i] * sign
	}
}
