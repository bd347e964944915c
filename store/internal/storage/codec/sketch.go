package codec

import "math"

const (
	sketchKeys   = 4
	groupsPerKey = 2
	groupCount   = sketchKeys * groupsPerKey
	blockLength  = 16 // elements
	groupBlocks  = 64 // at most

	chunkSize = 8 * FrameSize

	// Below this, the keys would cost much of what a delta saves.
	minSketchSize = 16 << 10
)

// Sketch returns up to four keys for a tensor's first chunk. Chunks of one
// hint and length very likely share a key if their values are close, and
// almost never otherwise. It returns nil where a delta is not worth seeking.
//
// Keys are stored, so they are the same on every platform and in every version of tensorfs.
func Sketch(raw []byte, hint Hint) []uint64 { return peaksOf(raw, nil, hint).keys(hint) }

// Sketches returns the Sketch of a tensor, given its first two chunks, and those
// that it would have in the types of the hint's Sources.
func Sketches(first, second []byte, hint Hint) (own []uint64, casts [][]uint64) {
	ownPeaks := peaksOf(first, nil, hint)
	for _, source := range hint.Sources() {
		// A first chunk has half the elements in a type that is wider, and twice in one that is narrower.
		p := ownPeaks
		if wider := source.Hint.Width() > hint.Width(); wider && len(first) > chunkSize/2 {
			p = peaksOf(first[:chunkSize/2], nil, hint)
		} else if !wider && len(second) > 0 {
			p = peaksOf(first, second, hint)
		}
		casts = append(casts, p.keys(source.Hint))
	}
	return ownPeaks.keys(hint), casts
}

// peaks describes some elements, whatever their type.
type peaks struct {
	elements int
	place    [groupCount]int
	found    [groupCount]bool
}

func peaksOf(first, rest []byte, hint Hint) peaks {
	values := sketched{first, rest, hint.Width(), hint.exponentBits()}
	p := peaks{elements: (len(first) + len(rest)) / values.width}
	if values.exponentBits == 0 || len(first)+len(rest) < minSketchSize/2 { // too small even when widened
		return p
	}
	for group := range groupCount {
		p.place[group], p.found[group] = values.findPeak(group)
	}
	return p
}

func (p peaks) keys(as Hint) (keys []uint64) {
	if p.elements*as.Width() < minSketchSize {
		return nil
	}
	for k := range sketchKeys {
		key, telling := uint64(as)<<8|uint64(k), true
		for group := k * groupsPerKey; group < (k+1)*groupsPerKey; group++ {
			key, telling = key<<16|uint64(p.place[group]), telling && p.found[group]
		}
		if telling {
			keys = append(keys, key)
		}
	}
	return keys
}

// sketched is a run of floats in two parts. No block lies in both.
type sketched struct {
	first, rest         []byte
	width, exponentBits int
}

func (s *sketched) from(offset int) []byte {
	if offset < len(s.first) {
		return s.first[offset:]
	}
	return s.rest[offset-len(s.first):]
}

func (h Hint) exponentBits() int {
	switch h {
	case F8E4M3:
		return 4
	case F16, F8E5M2:
		return 5
	case BF16, F32:
		return 8
	case F64:
		return 11
	}
	return 0
}

// findPeak names the place and sign of the largest Hadamard coefficient in a
// group of blocks. Noise seldom dethrones it, and scaling never does. The
// transform gives even uniform or clipped values a clear peak.
func (s *sketched) findPeak(group int) (peak int, found bool) {
	blockSize, size := blockLength*s.width, len(s.first)+len(s.rest)
	count := min(groupBlocks, size/blockSize/groupCount)
	stride := size / blockSize / (count * groupCount)
	var blocks [groupBlocks][]byte
	for b := range count {
		cell := b*groupCount + group
		blocks[b] = s.from((cell*stride + jitter(cell, stride)) * blockSize)[:blockSize]
	}
	var heights [groupBlocks]float64
	if !blockHeightsVector(&heights, blocks[:count], s.width, s.exponentBits) {
		for b := range count {
			heights[b], _ = s.peakOf(blocks[b])
		}
	}
	var highest float64
	var best int
	for b, height := range heights[:count] {
		if height > highest {
			highest, best = height, b
		}
	}
	_, peak = s.peakOf(blocks[best])
	return best*blockLength<<1 | peak, highest > 0
}

// peakOf returns the magnitude of a block's largest coefficient, and its place and sign.
func (s *sketched) peakOf(block []byte) (height float64, peak int) {
	var v [blockLength]float64
	loadBlock(&v, block, s.width, s.exponentBits)
	hadamard(&v)
	// Coefficient 0 is the sum, which would always win among positive values.
	for i := 1; i < blockLength; i++ {
		if size := math.Abs(v[i]); size > height {
			height, peak = size, i<<1|int(math.Float64bits(v[i])>>63)
		}
	}
	return height, peak
}

// loadBlock reads floats up to a common factor. It takes subnormals,
// infinities and NaNs of narrow types for ordinary numbers.
func loadBlock(v *[blockLength]float64, src []byte, width, exponentBits int) {
	const sign = 1 << 63
	var bias uint64
	if width < 8 {
		bias = 512 << 52
	}
	bits, down := uint(8*width), uint(11-exponentBits)
	for i := 0; i < blockLength; src = src[8:] {
		word := le.Uint64(src)
		for used := uint(0); used < 64; used, i = used+bits, i+1 {
			x := word >> used << ((64 - bits) & 63)
			v[i%blockLength] = math.Float64frombits(x&sign | (x&^sign>>(down&63) + bias))
		}
	}
}

// hadamard only adds and subtracts, which every platform rounds alike.
func hadamard(v *[blockLength]float64) {
	for i := 0; i < blockLength; i += 4 {
		v[i], v[i+1], v[i+2], v[i+3] = hadamard4(v[i], v[i+1], v[i+2], v[i+3])
	}
	for i := range 4 {
		v[i], v[i+4], v[i+8], v[i+12] = hadamard4(v[i], v[i+4], v[i+8], v[i+12])
	}
}

func hadamard4(a, b, c, d float64) (_, _, _, _ float64) {
	return (a + b) + (c + d), (a - b) + (c - d), (a + b) - (c + d), (a - b) - (c - d)
}
