//go:build !purego

package codec

import (
	"math/bits"

	"github.com/klauspost/cpuid/v2"
	"golang.org/x/sys/cpu"
)

var useVectors = cpu.X86.HasAVX2 && cpu.X86.HasPOPCNT

// useAVX512 says that one instruction can pack the chosen bytes of a vector, or spread them.
var useAVX512 = cpu.X86.HasAVX512BW && cpu.X86.HasAVX512VL && cpu.X86.HasAVX512VBMI2

const vectorSize = 32

// The assembly checks no bounds and needs a positive multiple of vectorSize
// for n. The wrappers below see to both.

// first returns b's address, once b is known to have n bytes.
func first(b []byte, n int) *byte {
	_ = b[n-1]
	return &b[0]
}

func split2Vector(p0, p1, src []byte, rotation int) int {
	n := vectorPart(len(p0))
	if n > 0 {
		split2AVX2(first(p0, n), first(p1, n), first(src, 2*n), n, rotation)
	}
	return n
}

func join2Vector(dst, p0, p1 []byte, rotation int) int {
	n := vectorPart(len(p0))
	if n > 0 {
		join2AVX2(first(dst, 2*n), first(p0, n), first(p1, n), n, rotation)
	}
	return n
}

func split4Vector(p0, p1, p2, p3, src []byte, rotation int) int {
	n := vectorPart(len(p0))
	if n > 0 {
		split4AVX2(first(p0, n), first(p1, n), first(p2, n), first(p3, n), first(src, 4*n), n, rotation)
	}
	return n
}

func join4Vector(dst, p0, p1, p2, p3 []byte, rotation int) int {
	n := vectorPart(len(p0))
	if n > 0 {
		join4AVX2(first(dst, 4*n), first(p0, n), first(p1, n), first(p2, n), first(p3, n), n, rotation)
	}
	return n
}

func differenceVector(dst, raw, base []byte, width, shift int) int {
	n := vectorPart(len(raw))
	if n > 0 {
		differenceAVX2(first(dst, n), first(raw, n), first(base, n), n, width, shift, lowBits(width))
	}
	return n
}

func addDifferenceVector(dst, base []byte, width, shift int) int {
	n := vectorPart(len(dst))
	if n > 0 {
		addDifferenceAVX2(first(dst, n), first(base, n), n, width, shift, lowBits(width))
	}
	return n
}

func markOthersVector(marks, plane []byte, common byte) int {
	n := vectorPart(len(plane))
	if n > 0 {
		markOthersAVX2(first(marks, n/8), first(plane, n), n, common)
	}
	return n
}

func markRangeVector(marks, floats []byte, low, high uint16) int {
	n := vectorPart(len(floats) / 2)
	if n > 0 {
		markRangeAVX2(first(marks, n/8), first(floats, 2*n), n, low, high-low)
	}
	return n
}

func packNibblesVector(packed, marks, plane []byte, low byte) int {
	n := vectorPart(len(plane))
	if n > 0 {
		packNibblesAVX2(first(packed, n/2), first(marks, n/8), first(plane, n), n, low)
	}
	return n
}

func unpackNibblesVector(plane, marks, packed []byte, low byte) int {
	n := vectorPart(len(plane))
	if n > 0 {
		unpackNibblesAVX2(first(plane, n), first(marks, n/8), first(packed, n/2), n, low)
	}
	return n
}

func gatherVector(room, marks, plane []byte) (done, n int) {
	if done = vectorPart(len(plane)); done > 0 && useAVX512 {
		n = gatherAVX512(first(room, done), first(marks, done/8), first(plane, done), done)
	} else if done > 0 {
		n = gatherAVX2(first(room, done), first(marks, done/8), first(plane, done), done, &gatherShuffles)
	}
	return done, n
}

func scatterVector(plane, marks, exceptions []byte) (done, n int) {
	kernel, done := scatterAVX2, vectorPart(len(plane))
	if useAVX512 {
		kernel, done = scatterAVX512, done&^(2*vectorSize-1)
	}
	if done > 0 {
		n = kernel(first(plane, done), first(marks, done/8), first(exceptions, scatterSlack), done)
	}
	return done, n
}

func countMarksVector(marks []byte) (done, n int) {
	if done = vectorPart(len(marks)); done > 0 {
		n = countMarksPOPCNT(first(marks, done), done)
	}
	return done, n
}

// For each byte of marks, the VPSHUFB pattern that packs 8 bytes.
var gatherShuffles = func() (pack [256][8]byte) {
	for marks := range 256 {
		for n, m := 0, uint8(marks); m != 0; n, m = n+1, m&(m-1) {
			pack[marks][n] = byte(bits.TrailingZeros8(m))
		}
	}
	return pack
}()

//go:noescape
func split2AVX2(p0, p1, src *byte, n, rotation int)

//go:noescape
func join2AVX2(dst, p0, p1 *byte, n, rotation int)

//go:noescape
func split4AVX2(p0, p1, p2, p3, src *byte, n, rotation int)

//go:noescape
func join4AVX2(dst, p0, p1, p2, p3 *byte, n, rotation int)

//go:noescape
func differenceAVX2(dst, raw, base *byte, n, width, shift int, ones uint64)

//go:noescape
func addDifferenceAVX2(dst, base *byte, n, width, shift int, ones uint64)

//go:noescape
func markOthersAVX2(marks, plane *byte, n int, common byte)

//go:noescape
func markRangeAVX2(marks, floats *byte, n int, low, length uint16)

//go:noescape
func packNibblesAVX2(packed, marks, plane *byte, n int, low byte)

//go:noescape
func unpackNibblesAVX2(plane, marks, packed *byte, n int, low byte)

//go:noescape
func gatherAVX512(exceptions, marks, plane *byte, n int) int

//go:noescape
func gatherAVX2(exceptions, marks, plane *byte, n int, shuffles *[256][8]byte) int

//go:noescape
func scatterAVX2(plane, marks, exceptions *byte, n int) int

//go:noescape
func scatterAVX512(plane, marks, exceptions *byte, n int) int

//go:noescape
func countMarksPOPCNT(marks *byte, n int) int

// blockHeightsVector takes whole blocks. It is not ok for a type that it does not know.
func blockHeightsVector(heights *[groupBlocks]float64, blocks [][]byte, width, exponentBits int) (ok bool) {
	if !useVectors || width != 2 && width != 4 {
		return false
	}
	blockHeightsAVX2(&heights[:len(blocks)][0], &blocks[0], len(blocks), width, exponentBits)
	return true
}

//go:noescape
func blockHeightsAVX2(heights *float64, blocks *[]byte, n, width, exponentBits int)

// castVector fills dst, which src covers, for the casts that are common.
func castVector(c Cast, dst, src []byte) int {
	n := vectorPart(len(dst))
	switch {
	case n == 0:
	case c == RoundToBF16:
		toBF16AVX2(first(dst, n), first(src, 2*n), n, 1)
	case c == TruncateToBF16:
		toBF16AVX2(first(dst, n), first(src, 2*n), n, 0)
	case c == RoundToF16 && cpuid.CPU.Has(cpuid.F16C):
		roundToF16AVX2(first(dst, n), first(src, 2*n), n)
	case c == WidenBF16:
		widenBF16AVX2(first(dst, n), first(src, n/2), n)
	case c == WidenF16 && cpuid.CPU.Has(cpuid.F16C):
		widenF16AVX2(first(dst, n), first(src, n/2), n)
	default:
		return 0
	}
	return n
}

//go:noescape
func toBF16AVX2(dst, src *byte, n, round int)

//go:noescape
func roundToF16AVX2(dst, src *byte, n int)

//go:noescape
func widenBF16AVX2(dst, src *byte, n int)

//go:noescape
func widenF16AVX2(dst, src *byte, n int)
