//go:build !purego

package quant

import "golang.org/x/sys/cpu"

var useVectors = cpu.X86.HasAVX2

// Each function here does the work of a plain loop, or reports that it has not.
// The assembly checks no bounds and needs some work to do, so they see to both.

// first returns b's address, once b is known to have n bytes.
func first(b []byte, n int) *byte {
	_ = b[n-1]
	return &b[0]
}

func moveBitsVector(dst, src strided, mask uint64, count int) bool {
	if !useVectors {
		return false
	}
	to, from := first(dst.data, (count-1)*dst.stride+lanes), first(src.data, (count-1)*src.stride+lanes)
	moveBitsAVX2(to, from, dst.stride, src.stride, dst.shift, src.shift, mask, count)
	return true
}

func unpackSingleBitsVector(codes, src []byte, stride, shift int) bool {
	count := len(codes) / 32
	if !useVectors || count == 0 {
		return false
	}
	unpackSingleBitsAVX2(first(codes, 32*count), first(src, (count-1)*stride+4), stride, count, 1<<shift)
	return true
}

func packSingleBitsVector(dst []byte, stride int, codes []byte, shift int) bool {
	count := len(codes) / 32
	if !useVectors || count == 0 {
		return false
	}
	packSingleBitsAVX2(first(dst, (count-1)*stride+4), first(codes, 32*count), stride, 7-shift, count)
	return true
}

// addVector returns how far it got.
func addVector(codes, other []byte, sign byte) int {
	n := len(codes) &^ 31
	if !useVectors || n == 0 {
		return 0
	}
	addAVX2(first(codes, n), first(other, n), n, sign)
	return n
}

func suitsVectors(groups []group, length int) bool {
	return useVectors && len(groups) > 0 && length > 0 && length%lanes == 0
}

func quantizeVector(g *grid, codes, values []byte, groups []group, length int) bool {
	if !suitsVectors(groups, length) {
		return false
	}
	n := len(groups) * length
	quantizeAVX2(first(codes, n), first(values, 4*n), &groups[0], len(groups), length, g.zero+0.5, g.largest, g.flip)
	return true
}

func dequantizeVector(g *grid, values, codes []byte, groups []group, length int) bool {
	if !suitsVectors(groups, length) {
		return false
	}
	n := len(groups) * length
	dequantizeAVX2(first(values, 4*n), first(codes, n), &groups[0], len(groups), length, g.zero, uint32(g.flip))
	return true
}

//go:noescape
func moveBitsAVX2(dst, src *byte, dstStride, srcStride, dstShift, srcShift int, mask uint64, count int)

//go:noescape
func unpackSingleBitsAVX2(codes, src *byte, stride, count int, bit byte)

//go:noescape
func packSingleBitsAVX2(dst, codes *byte, stride, up, count int)

//go:noescape
func addAVX2(codes, other *byte, n int, sign byte)

//go:noescape
func quantizeAVX2(codes, values *byte, groups *group, count, length int, bias, largest float32, flip byte)

//go:noescape
func dequantizeAVX2(values, codes *byte, groups *group, count, length int, zero float32, flip uint32)
