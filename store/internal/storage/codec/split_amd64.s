//go:build !purego

#include "textflag.h"

// SHIFTS readies the macros below to turn 16-bit words by AX bits.
#define SHIFTS \
	VMOVQ AX, X14 \
	NEGQ  AX      \
	ADDQ  $16, AX \
	VMOVQ AX, X15

#define TURN(by, back, y) \
	VPSLLW by, y, Y10   \
	VPSRLW back, y, y   \
	VPOR   Y10, y, y

#define TURN_LEFT(y) TURN(X14, X15, y)
#define TURN_RIGHT(y) TURN(X15, X14, y)

// HALVES packs the low halves of the elements of a and b into low, and the
// high halves into a. Like every AVX2 pack, it works on each lane alone.
#define HALVES(SHIFT, PACK, bits, mask, a, b, low) \
	VPAND mask, a, low  \
	VPAND mask, b, Y10  \
	PACK  Y10, low, low \
	SHIFT bits, a, a    \
	SHIFT bits, b, b    \
	PACK  b, a, a

#define BYTES(a, b, low) HALVES(VPSRLW, VPACKUSWB, $8, Y13, a, b, low)
#define WORDS(a, b, low) HALVES(VPSRLD, VPACKUSDW, $16, Y12, a, b, low)

#define MASKS \
	VPCMPEQB Y13, Y13, Y13 \
	VPSRLD   $16, Y13, Y12 \
	VPSRLW   $8, Y13, Y13

// ORDER loads Y11 with eight VPERMD indices, given as bytes.
#define ORDER(indices) \
	MOVQ      indices, AX \
	VMOVQ     AX, X11     \
	VPMOVZXBD X11, Y11

// func split2AVX2(p0, p1, src *byte, n, rotation int)
TEXT ·split2AVX2(SB), NOSPLIT, $0-40
	MOVQ p0+0(FP), R8
	MOVQ p1+8(FP), R9
	MOVQ src+16(FP), SI
	MOVQ n+24(FP), CX
	MOVQ rotation+32(FP), AX
	SHIFTS
	MASKS
	XORQ BX, BX

loop:
	VMOVDQU (SI)(BX*2), Y0
	VMOVDQU 32(SI)(BX*2), Y1
	TURN_LEFT(Y0)
	TURN_LEFT(Y1)
	BYTES(Y0, Y1, Y2)
	VPERMQ  $0xd8, Y2, Y2
	VPERMQ  $0xd8, Y0, Y0
	VMOVDQU Y2, (R8)(BX*1)
	VMOVDQU Y0, (R9)(BX*1)
	ADDQ    $32, BX
	CMPQ    BX, CX
	JB      loop
	VZEROUPPER
	RET

// func join2AVX2(dst, p0, p1 *byte, n, rotation int)
TEXT ·join2AVX2(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ p0+8(FP), R8
	MOVQ p1+16(FP), R9
	MOVQ n+24(FP), CX
	MOVQ rotation+32(FP), AX
	SHIFTS
	XORQ BX, BX

loop:
	VPERMQ     $0xd8, (R8)(BX*1), Y0
	VPERMQ     $0xd8, (R9)(BX*1), Y1
	VPUNPCKLBW Y1, Y0, Y2
	VPUNPCKHBW Y1, Y0, Y3
	TURN_RIGHT(Y2)
	TURN_RIGHT(Y3)
	VMOVDQU    Y2, (DI)(BX*2)
	VMOVDQU    Y3, 32(DI)(BX*2)
	ADDQ       $32, BX
	CMPQ       BX, CX
	JB         loop
	VZEROUPPER
	RET

// func split4AVX2(p0, p1, p2, p3, src *byte, n, rotation int)
TEXT ·split4AVX2(SB), NOSPLIT, $0-56
	MOVQ p0+0(FP), R8
	MOVQ p1+8(FP), R9
	MOVQ p2+16(FP), R10
	MOVQ p3+24(FP), R11
	MOVQ src+32(FP), SI
	MOVQ n+40(FP), CX
	MOVQ rotation+48(FP), AX
	SHIFTS
	MASKS
	ORDER($0x0703060205010400)
	XORQ BX, BX

loop:
	VMOVDQU (SI)(BX*4), Y0
	VMOVDQU 32(SI)(BX*4), Y1
	VMOVDQU 64(SI)(BX*4), Y2
	VMOVDQU 96(SI)(BX*4), Y3
	WORDS(Y0, Y1, Y4)
	WORDS(Y2, Y3, Y5)
	TURN_LEFT(Y0)
	TURN_LEFT(Y2)
	BYTES(Y4, Y5, Y6)
	BYTES(Y0, Y2, Y7)
	VPERMD  Y6, Y11, Y6
	VPERMD  Y4, Y11, Y4
	VPERMD  Y7, Y11, Y7
	VPERMD  Y0, Y11, Y0
	VMOVDQU Y6, (R8)(BX*1)
	VMOVDQU Y4, (R9)(BX*1)
	VMOVDQU Y7, (R10)(BX*1)
	VMOVDQU Y0, (R11)(BX*1)
	ADDQ    $32, BX
	CMPQ    BX, CX
	JB      loop
	VZEROUPPER
	RET

// func join4AVX2(dst, p0, p1, p2, p3 *byte, n, rotation int)
TEXT ·join4AVX2(SB), NOSPLIT, $0-56
	MOVQ dst+0(FP), DI
	MOVQ p0+8(FP), R8
	MOVQ p1+16(FP), R9
	MOVQ p2+24(FP), R10
	MOVQ p3+32(FP), R11
	MOVQ n+40(FP), CX
	MOVQ rotation+48(FP), AX
	SHIFTS
	ORDER($0x0705030106040200)
	XORQ BX, BX

loop:
	VPERMD     (R8)(BX*1), Y11, Y0
	VPERMD     (R9)(BX*1), Y11, Y1
	VPERMD     (R10)(BX*1), Y11, Y2
	VPERMD     (R11)(BX*1), Y11, Y3
	VPUNPCKLBW Y1, Y0, Y4
	VPUNPCKHBW Y1, Y0, Y5
	VPUNPCKLBW Y3, Y2, Y6
	VPUNPCKHBW Y3, Y2, Y7
	TURN_RIGHT(Y6)
	TURN_RIGHT(Y7)
	VPUNPCKLWD Y6, Y4, Y0
	VPUNPCKHWD Y6, Y4, Y1
	VPUNPCKLWD Y7, Y5, Y2
	VPUNPCKHWD Y7, Y5, Y3
	VMOVDQU    Y0, (DI)(BX*4)
	VMOVDQU    Y1, 32(DI)(BX*4)
	VMOVDQU    Y2, 64(DI)(BX*4)
	VMOVDQU    Y3, 96(DI)(BX*4)
	ADDQ       $32, BX
	CMPQ       BX, CX
	JB         loop
	VZEROUPPER
	RET
