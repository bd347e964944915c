package codec

import (
	"encoding/binary"

	"github.com/klauspost/compress/huff0"
)

// The kinds of plane. Their values go on disk.
const (
	rawPlane = iota
	constantPlane
	huffmanPlane
	nibblePlane
	sparsePlane
)

const (
	// minCodedPlane is the least length of a plane that is neither raw nor constant.
	minCodedPlane = 32

	// Below this length, the larger Huffman table of nibble pairs costs too much.
	minNibblePlane = 8 << 10

	// spareSize is enough working memory for any nesting of planes: each place
	// has a highest kind, and only marks, an eighth as long, may be sparse again.
	spareSize = 3 * FrameSize
)

// appendPlane appends plane in the kind that a sample of it suggests, up to maxKind.
func (e *encoder) appendPlane(dst, plane, spare []byte, maxKind byte) []byte {
	return e.appendPlaneIf(worthDecoding, dst, plane, spare, maxKind)
}

// appendPlaneIf leaves plane raw unless a coding is worth its size.
func (e *encoder) appendPlaneIf(isWorth func(coded, raw int) bool, dst, plane, spare []byte, maxKind byte) []byte {
	start, n := len(dst), len(plane)
	if n > 0 && isConstant(plane) {
		return append(dst, constantPlane, plane[0])
	} else if n < minCodedPlane {
		return append(append(dst, rawPlane), plane...)
	}
	switch s := survey(plane); {
	case !isWorth(s.codedSize(n), n):
	case s.sparse && maxKind >= sparsePlane:
		dst = e.appendSparse(dst, plane, spare, s.common)
	case s.windowShare > 0.85 && maxKind >= nibblePlane && n >= minNibblePlane:
		dst = e.appendNibbles(dst, plane, spare, s.low)
	default:
		dst = e.huffman.appendPlane(dst, plane)
	}
	if size := len(dst) - start; size > 0 && isWorth(size, n) {
		return dst
	}
	return append(append(dst[:start], rawPlane), plane...)
}

// appendSparse serves planes in which one byte is very common or comes in
// runs. Huffman coding would spend a bit or more on it each time.
func (e *encoder) appendSparse(dst, plane, spare []byte, common byte) []byte {
	marks, spare := cut(spare, marksSize(len(plane)))
	markOthers(marks, plane, common)
	dst = e.appendPlane(append(dst, sparsePlane, common), marks, spare, sparsePlane)
	exceptions := gather(spare, marks, plane)
	return e.appendPlane(dst, exceptions, spare[len(exceptions):], nibblePlane)
}

// appendNibbles serves planes of few, neighbouring values, such as exponents.
// Two to a Huffman symbol, they take half the time and round better.
func (e *encoder) appendNibbles(dst, plane, spare []byte, low byte) []byte {
	marks, spare := cut(spare, marksSize(len(plane)))
	packed := spare[:(len(plane)+1)/2]
	packNibbles(packed, marks, plane, low)
	dst = e.appendPlane(append(dst, nibblePlane, low), packed, nil, huffmanPlane)
	return e.appendPlane(dst, gather(spare, marks, plane), nil, huffmanPlane)
}

// readPlane reads a plane of len(room) bytes from the start of src. The
// result is room, or for a raw plane a part of src.
func (d *decoder) readPlane(room, spare, src []byte, maxKind byte) (plane, rest []byte, ok bool) {
	if len(src) == 0 || src[0] > maxKind {
		return nil, nil, false
	}
	switch kind, src := src[0], src[1:]; {
	case kind == rawPlane && len(src) >= len(room):
		return src[:len(room)], src[len(room):], true
	case kind == rawPlane || len(src) == 0:
	case kind == constantPlane:
		fill(room, src[0])
		return room, src[1:], true
	case len(room) < minCodedPlane:
	case kind == huffmanPlane:
		rest, ok = d.readHuffman(room, src)
	case kind == nibblePlane:
		rest, ok = d.readNibbles(room, spare, src)
	case kind == sparsePlane:
		rest, ok = d.readSparse(room, spare, src)
	}
	return room, rest, ok
}

func (d *decoder) readHuffman(dst, src []byte) (rest []byte, ok bool) {
	size, n := binary.Uvarint(src)
	if n <= 0 || size > uint64(len(src)-n) {
		return nil, false
	}
	coded, rest := cut(src[n:], int(size))
	_, streams, err := huff0.ReadTable(coded, &d.huff)
	if err != nil {
		return nil, false
	}
	out, err := d.huff.Decoder().Decompress4X(dst[:0:len(dst)], streams)
	return rest, err == nil && len(out) == len(dst)
}

func (d *decoder) readSparse(dst, spare, src []byte) (rest []byte, ok bool) {
	room, spare := cut(spare, marksSize(len(dst)))
	marks, rest, ok := d.readPlane(room, spare, src[1:], sparsePlane)
	if !ok || marks[len(marks)-1]>>((len(dst)-1)%8+1) != 0 {
		return nil, false
	}
	fill(dst, src[0])
	return d.readExceptions(dst, marks, spare, rest, nibblePlane)
}

func (d *decoder) readNibbles(dst, spare, src []byte) (rest []byte, ok bool) {
	marks, spare := cut(spare, marksSize(len(dst)))
	packed, rest, ok := d.readPlane(spare[:(len(dst)+1)/2], nil, src[1:], huffmanPlane)
	if !ok {
		return nil, false
	}
	unpackNibbles(dst, marks, packed, src[0])
	return d.readExceptions(dst, marks, spare, rest, huffmanPlane)
}

// readExceptions replaces the marked bytes of dst with those of the next plane.
func (d *decoder) readExceptions(dst, marks, spare, src []byte, maxKind byte) (rest []byte, ok bool) {
	room, beyond := cut(spare, countMarks(marks))
	exceptions, rest, ok := d.readPlane(room, beyond, src, maxKind)
	if ok {
		place(room, exceptions)
		scatter(dst, marks, spare[:len(room)+scatterSlack])
	}
	return rest, ok
}

func cut(b []byte, n int) (head, tail []byte) { return b[:n], b[n:] }

// place copies src to dst unless it is there already.
func place(dst, src []byte) {
	if len(src) > 0 && &dst[0] != &src[0] {
		copy(dst, src)
	}
}

func fill(dst []byte, b byte) {
	if b == 0 || len(dst) == 0 {
		clear(dst)
		return
	}
	dst[0] = b
	for n := 1; n < len(dst); n *= 2 {
		copy(dst[n:], dst[:n])
	}
}

func isConstant(b []byte) bool { return string(b[1:]) == string(b[:len(b)-1]) }
