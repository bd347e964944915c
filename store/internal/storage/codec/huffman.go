package codec

import (
	"encoding/binary"
	"math/bits"

	"github.com/klauspost/compress/fse"
	"github.com/klauspost/compress/huff0"
)

const (
	longestCode = 11 // bits
	// Below this length, reading the codes back from the table costs what vectors save.
	minVectorHuffman = 8 << 10
	// A vector is stored whole, however little of it is meant.
	streamSlack = 64
)

// codeTable has each byte's code in the top bits of its entry, and the code's length in the low four.
type codeTable [256]uint16

// huffmanEncoder gives the very bytes that huff0 does. Where vectors
// can write the streams, which is most of the work, huff0 only makes the table.
type huffmanEncoder struct {
	huff    huff0.Scratch
	weights fse.Scratch
	codes   codeTable
	out     []byte
}

// appendPlane appends nothing if Huffman coding does not suit the plane.
func (h *huffmanEncoder) appendPlane(dst, plane []byte) []byte {
	var coded []byte
	if useAVX512 && len(plane) >= minVectorHuffman {
		coded = h.compress(plane)
	} else {
		h.huff.Reuse = huff0.ReusePolicyNone
		coded, _, _ = huff0.Compress4X(plane, &h.huff)
	}
	if len(coded) == 0 || len(coded) >= len(plane) {
		return dst
	}
	dst = binary.AppendUvarint(append(dst, huffmanPlane), uint64(len(coded)))
	return append(dst, coded...)
}

// compress returns a table, the sizes of three streams, and four streams. It returns nil where huff0 declines.
func (h *huffmanEncoder) compress(plane []byte) []byte {
	counts, most := histogram(plane)
	if int(most) < len(plane)>>7 || h.huff.BuildCTable(&counts) != nil {
		return nil
	}
	if h.out == nil {
		h.out = make([]byte, 2*FrameSize)
	}
	out, err := h.huff.AppendTable(h.out[:0])
	if err != nil || !h.readCodes(out) {
		return nil
	}
	sizes, quarter := len(out), (len(plane)+3)/4
	out = append(out, 0, 0, 0, 0, 0, 0)
	for i := range 3 {
		start := len(out)
		out = h.codes.appendStream(out, plane[i*quarter:][:quarter])
		le.PutUint16(out[sizes+2*i:], uint16(len(out)-start))
	}
	return h.codes.appendStream(out, plane[3*quarter:])
}

// histogram counts each byte, and gives the highest count.
func histogram(plane []byte) (counts [256]uint32, most uint32) {
	var parts tally
	parts.add(plane)
	for b := range counts {
		counts[b] = uint32(parts[0][b]) + uint32(parts[1][b]) + uint32(parts[2][b]) + uint32(parts[3][b])
		most = max(most, counts[b])
	}
	return counts, most
}

// readCodes fills h.codes from a table, as huff0 does not show its own. RFC 8878 has the rules, in 4.2.1.
func (h *huffmanEncoder) readCodes(table []byte) bool {
	weights := h.weights.Out[:0]
	if table[0] < 128 {
		var err error
		if weights, err = fse.Decompress(table[1:], &h.weights); err != nil {
			return false
		}
	} else {
		for i := range table[0] - 127 {
			weights = append(weights, table[1+i/2]>>(4-i%2*4)&15)
		}
	}
	// A code of weight w stands for 2^w/2 of the longest. The last weight makes their sum a power of two.
	var starts [longestCode + 2]uint
	var sum uint
	for _, w := range weights {
		sum += 1 << w >> 1
	}
	longest := bits.Len(sum)
	weights = append(weights, byte(bits.Len(1<<longest-sum)))
	h.weights.Out = weights
	for _, w := range weights {
		starts[w+1] += 1 << w >> 1
	}
	for w := 1; w < len(starts); w++ {
		starts[w] += starts[w-1]
	}
	for b, w := range weights {
		h.codes[b] = uint16(starts[w]<<(16-longest)) | uint16(longest+1-int(w))
		starts[w] += 1 << w >> 1
	}
	return true
}

// appendStream appends the codes of plane, the last first, and then a one. dst must have room for them and streamSlack.
func (t *codeTable) appendStream(dst, plane []byte) []byte {
	// The top bits of recent are the latest, of which some do not fill a byte yet.
	done, written, recent := streamVector(dst[len(dst):cap(dst)], plane, t)
	dst, waiting := dst[:len(dst)+written/8], written%8
	put := func(entry uint16) {
		length := int(entry & 15)
		recent = uint64(entry&^15)<<48 | recent>>length
		for waiting += length; waiting >= 8; waiting -= 8 {
			dst = append(dst, byte(recent>>(64-waiting)))
		}
	}
	for i := len(plane) - done - 1; i >= 0; i-- {
		put(t[plane[i]])
	}
	if put(1<<15 | 1); waiting > 0 {
		dst = append(dst, byte(recent>>(64-waiting)))
	}
	return dst
}
