package codec

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

// checkTwins runs a kernel in all its forms. Each writes into the middle of the
// same noise, so a write out of bounds shows too.
func checkTwins(t *rapid.T, size int, kernel func(dst []byte)) {
	const margin = 2 * vectorSize
	available, hasAVX512 := useVectors, useAVX512
	defer func() { useVectors, useAVX512 = available, hasAVX512 }()
	var results [3][]byte
	for i := range results {
		useVectors, useAVX512 = available && i > 0, hasAVX512 && i > 1
		results[i] = noise(9, size+2*margin)
		kernel(results[i][margin : margin+size])
	}
	for _, result := range results[1:] {
		if !bytes.Equal(result, results[0]) {
			t.Fatalf("vector form:\n%x\nplain loop:\n%x", result, results[0])
		}
	}
}

func TestVectorKernelsMatchPlainLoops(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := layout(rapid.IntRange(int(planes1), int(rotatedPlanes4)).Draw(t, "layout"))
		width := l.width()
		size := width * rapid.IntRange(0, 300).Draw(t, "elements")
		a, b, spare := drawBytes(t, size), drawBytes(t, size), make([]byte, size+scatterSlack)
		shift := rapid.IntRange(0, maxShift(width)).Draw(t, "shift")

		checkTwins(t, size, func(dst []byte) { split(dst, a, l, spare) })
		planes := split(make([]byte, size), a, l, spare)
		checkTwins(t, size, func(dst []byte) { join(dst, &planes, l, spare) })
		checkTwins(t, size, func(dst []byte) { difference(dst, a, b, width, shift) })
		checkTwins(t, size, func(dst []byte) { copy(dst, a); addDifference(dst, b, width, shift) })

		marks, packed, s := make([]byte, marksSize(size)), make([]byte, (size+1)/2), survey(a)
		checkTwins(t, len(packed), func(dst []byte) { packNibbles(dst, marks, a, s.low) })
		checkTwins(t, len(marks), func(dst []byte) { packNibbles(packed, dst, a, s.low) })
		checkTwins(t, size, func(dst []byte) { unpackNibbles(dst, marks, packed, s.low) })
		checkTwins(t, len(marks), func(dst []byte) { unpackNibbles(spare[:size], dst, packed, s.low) })
		checkTwins(t, len(marks), func(dst []byte) { markOthers(dst, a, s.common) })
		low := rapid.Uint16Range(0, 1<<15).Draw(t, "low")
		high := rapid.Uint16Range(low, 1<<15).Draw(t, "high")
		checkTwins(t, marksSize(size/2), func(dst []byte) { markRange(dst, a, low, high) })
		markOthers(marks, a, s.common)
		checkTwins(t, size, func(dst []byte) { clear(dst[len(gather(dst, marks, a)):]) })
		checkTwins(t, size, func(dst []byte) { scatter(dst, marks, spare) })
		checkTwins(t, 4, func(dst []byte) { le.PutUint32(dst, uint32(countMarks(a))) })
	})
}

func TestVectorSketchMatchesPlainLoop(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		hint := rapid.SampledFrom([]Hint{BF16, F16, F32}).Draw(t, "hint")
		s := sketched{width: hint.Width(), exponentBits: hint.exponentBits()}
		var blocks [][]byte
		var got, want [groupBlocks]float64
		for b := range rapid.IntRange(1, groupBlocks).Draw(t, "blocks") {
			blocks = append(blocks, drawBytes(t, blockLength*s.width))
			want[b], _ = s.peakOf(blocks[b])
		}
		if blockHeightsVector(&got, blocks, s.width, s.exponentBits) && got != want {
			t.Fatalf("%x have the heights %g, not %g", blocks, want, got)
		}
	})
}

// Every upper half meets lower halves on both sides of each tie.
func TestVectorCastsMatchPlainLoops(t *testing.T) {
	var src []byte
	for upper := range uint32(1 << 16) {
		for _, lower := range []uint32{0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001, 0xffff} {
			src = le.AppendUint32(src, upper<<16|lower)
		}
	}
	available := useVectors
	defer func() { useVectors = available }()
	for c := RoundToBF16; c < castCount; c++ {
		var results [2][]byte
		for i := range results {
			useVectors = available && i == 0
			results[i] = make([]byte, len(src)/2-4)
			c.Apply(results[i], src)
		}
		if !bytes.Equal(results[0], results[1]) {
			t.Errorf("the forms of cast %d differ", c)
		}
	}
}
