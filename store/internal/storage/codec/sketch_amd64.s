//go:build !purego

#include "textflag.h"

// Y12 has the sign bit in each lane, Y13 the bias, and Y14 the bits that an element may set. X15 counts the shift down.

// WIDEN does to the f32s in the lanes of r what loadBlock does.
#define WIDEN(r) \
	VPSLLQ $32, r, Y4; \
	VPSLLQ $33, r, r; \
	VPSRLQ $4, r, r; \
	VPAND  Y12, Y4, Y4; \
	VPOR   Y13, r, r; \
	VPOR   Y4, r, r

// COLUMN gives r one 16-bit element from each lane of Y3, widened.
#define COLUMN(up, r) \
	VPSLLQ $up, Y3, r; \
	VPSRAD X15, r, r; \
	VPAND  Y14, r, r; \
	VPOR   Y13, r, r

// TRANSPOSE swaps the rows and columns of Y0 to Y3.
#define TRANSPOSE \
	VUNPCKLPD  Y1, Y0, Y4; \
	VUNPCKHPD  Y1, Y0, Y5; \
	VUNPCKLPD  Y3, Y2, Y6; \
	VUNPCKHPD  Y3, Y2, Y7; \
	VPERM2F128 $0x20, Y6, Y4, Y0; \
	VPERM2F128 $0x20, Y7, Y5, Y1; \
	VPERM2F128 $0x31, Y6, Y4, Y2; \
	VPERM2F128 $0x31, Y7, Y5, Y3

// HADAMARD4 is hadamard4 of Y0 to Y3, in each lane.
#define HADAMARD4 \
	VADDPD Y1, Y0, Y4; \
	VSUBPD Y1, Y0, Y5; \
	VADDPD Y3, Y2, Y6; \
	VSUBPD Y3, Y2, Y7; \
	VADDPD Y6, Y4, Y0; \
	VADDPD Y7, Y5, Y1; \
	VSUBPD Y6, Y4, Y2; \
	VSUBPD Y7, Y5, Y3

// func blockHeightsAVX2(heights *float64, blocks *[]byte, n, width, exponentBits int)
TEXT ·blockHeightsAVX2(SB), NOSPLIT, $0-40
	MOVQ     heights+0(FP), DI
	MOVQ     blocks+8(FP), BX
	MOVQ     n+16(FP), CX
	MOVQ     width+24(FP), DX
	MOVQ     $11, AX
	SUBQ     exponentBits+32(FP), AX
	VMOVQ    AX, X15
	VPCMPEQQ Y14, Y14, Y14
	VPSLLQ   $63, Y14, Y12
	VPSRLQ   $2, Y12, Y13            // 512 << 52
	VPSLLQ   $49, Y14, Y14
	VPSRLQ   $1, Y14, Y14
	VPSRLQ   X15, Y14, Y14
	VPOR     Y12, Y14, Y14

block:
	MOVQ (BX), SI
	CMPQ DX, $2
	JNE  wide

	VMOVDQU (SI), Y3
	COLUMN(48, Y0)
	COLUMN(32, Y1)
	COLUMN(16, Y2)
	COLUMN(0, Y3)
	JMP     columns

wide:
	VPMOVZXDQ (SI), Y0
	VPMOVZXDQ 16(SI), Y1
	VPMOVZXDQ 32(SI), Y2
	VPMOVZXDQ 48(SI), Y3
	WIDEN(Y0)
	WIDEN(Y1)
	WIDEN(Y2)
	WIDEN(Y3)
	TRANSPOSE

columns:
	HADAMARD4
	TRANSPOSE
	HADAMARD4

	// The greatest magnitude, but for that of coefficient 0.
	VBLENDPD     $1, Y12, Y0, Y0
	VANDNPD      Y0, Y12, Y0
	VANDNPD      Y1, Y12, Y1
	VANDNPD      Y2, Y12, Y2
	VANDNPD      Y3, Y12, Y3
	VMAXPD       Y1, Y0, Y0
	VMAXPD       Y3, Y2, Y2
	VMAXPD       Y2, Y0, Y0
	VEXTRACTF128 $1, Y0, X1
	VMAXPD       X1, X0, X0
	VUNPCKHPD    X0, X0, X1
	VMAXSD       X1, X0, X0
	VMOVSD       X0, (DI)
	ADDQ         $8, DI
	ADDQ         $24, BX
	DECQ         CX
	JNZ          block
	VZEROUPPER
	RET
