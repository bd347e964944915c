//go:build !purego

#include "textflag.h"

// Both kernels keep these in registers:
//	Y15 zero    Y14 each element's lowest bit    Y13 all its bits but the sign
//	Y12 its bits from the shift up               X11 the shift
// Bytes borrow the shifts of words: their shift is 0, and Y13 clears what a
// shift by 1 drags in.

// CONSTANTS needs the shift in AX, ones in R8 and the width in DX.
#define CONSTANTS \
	VPXOR        Y15, Y15, Y15 \
	VMOVQ        AX, X11       \
	VMOVQ        R8, X14       \
	VPBROADCASTQ X14, Y14      \
	VPCMPEQB     Y10, Y10, Y10 \
	LEAQ         -1(DX*8), AX  \
	VMOVQ        AX, X13       \
	VPSLLQ       X13, Y14, Y13 \
	VPXOR        Y10, Y13, Y13 \
	VPSLLQ       X11, Y14, Y12 \
	VPSUBQ       Y14, Y12, Y12 \
	VPXOR        Y10, Y12, Y12 \
	XORQ         BX, BX

#define ORDERED(GREATER, y) \
	GREATER y, Y15, Y10   \
	VPAND   Y13, Y10, Y10 \
	VPXOR   Y10, y, y     \
	VPAND   Y12, y, y

#define STORE_AND_REPEAT(label) \
	VMOVDQU Y0, (DI)(BX*1) \
	ADDQ    $32, BX        \
	CMPQ    BX, CX         \
	JB      label          \
	VZEROUPPER             \
	RET

#define CHOOSE_WIDTH \
	CMPQ DX, $2 \
	JB   bytes  \
	JEQ  words  \
	CMPQ DX, $4 \
	JEQ  longs  \
	JMP  quads

#define DIFFERENCE(label, GREATER, ADD, SUB, RIGHT) \
label:                     \
	VMOVDQU (SI)(BX*1), Y0 \
	VMOVDQU (R9)(BX*1), Y1 \
	ORDERED(GREATER, Y0)   \
	ORDERED(GREATER, Y1)   \
	SUB     Y1, Y0, Y0     \
	GREATER Y0, Y15, Y1    \
	ADD     Y0, Y0, Y0     \
	VPXOR   Y1, Y0, Y0     \
	RIGHT   X11, Y0, Y0    \
	STORE_AND_REPEAT(label)

#define ADD_DIFFERENCE(label, GREATER, ADD, SUB, LEFT) \
label:                     \
	VMOVDQU (DI)(BX*1), Y0 \
	VMOVDQU (R9)(BX*1), Y1 \
	ORDERED(GREATER, Y1)   \
	VPAND   Y14, Y0, Y2    \
	SUB     Y2, Y15, Y2    \
	VPSRLQ  $1, Y0, Y0     \
	VPAND   Y13, Y0, Y0    \
	VPXOR   Y2, Y0, Y0     \
	LEFT    X11, Y0, Y0    \
	ADD     Y1, Y0, Y0     \
	ORDERED(GREATER, Y0)   \
	STORE_AND_REPEAT(label)

// func differenceAVX2(dst, raw, base *byte, n, width, shift int, ones uint64)
TEXT ·differenceAVX2(SB), NOSPLIT, $0-56
	MOVQ dst+0(FP), DI
	MOVQ raw+8(FP), SI
	MOVQ base+16(FP), R9
	MOVQ n+24(FP), CX
	MOVQ width+32(FP), DX
	MOVQ shift+40(FP), AX
	MOVQ ones+48(FP), R8
	CONSTANTS
	CHOOSE_WIDTH
	DIFFERENCE(bytes, VPCMPGTB, VPADDB, VPSUBB, VPSRLW)
	DIFFERENCE(words, VPCMPGTW, VPADDW, VPSUBW, VPSRLW)
	DIFFERENCE(longs, VPCMPGTD, VPADDD, VPSUBD, VPSRLD)
	DIFFERENCE(quads, VPCMPGTQ, VPADDQ, VPSUBQ, VPSRLQ)

// func addDifferenceAVX2(dst, base *byte, n, width, shift int, ones uint64)
TEXT ·addDifferenceAVX2(SB), NOSPLIT, $0-48
	MOVQ dst+0(FP), DI
	MOVQ base+8(FP), R9
	MOVQ n+16(FP), CX
	MOVQ width+24(FP), DX
	MOVQ shift+32(FP), AX
	MOVQ ones+40(FP), R8
	CONSTANTS
	CHOOSE_WIDTH
	ADD_DIFFERENCE(bytes, VPCMPGTB, VPADDB, VPSUBB, VPSLLW)
	ADD_DIFFERENCE(words, VPCMPGTW, VPADDW, VPSUBW, VPSLLW)
	ADD_DIFFERENCE(longs, VPCMPGTD, VPADDD, VPSUBD, VPSLLD)
	ADD_DIFFERENCE(quads, VPCMPGTQ, VPADDQ, VPSUBQ, VPSLLQ)
