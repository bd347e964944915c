//go:build !purego

#include "textflag.h"

// Y12 has the sign bit and Y13 the bias in each lane. X14 and X15 count the shifts up and down.

// WIDEN does to the elements in the lanes of r what loadBlock does.
#define WIDEN(r) \
	VPSLLQ X14, r, r; \
	VPAND  Y12, r, Y4; \
	VPXOR  Y4, r, r; \
	VPSRLQ X15, r, r; \
	VPADDQ Y13, r, r; \
	VPOR   Y4, r, r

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

// func blockHeightAVX2(block *byte, width, exponentBits int) float64
TEXT ·blockHeightAVX2(SB), NOSPLIT, $0-32
	MOVQ     block+0(FP), SI
	MOVQ     $11, AX
	SUBQ     exponentBits+16(FP), AX
	VMOVQ    AX, X15
	VPCMPEQQ Y12, Y12, Y12
	VPSLLQ   $63, Y12, Y12
	VPSRLQ   $2, Y12, Y13        // 512 << 52
	CMPQ     width+8(FP), $2
	JNE      wide

	MOVQ      $48, AX
	VPMOVZXWQ (SI), Y0
	VPMOVZXWQ 8(SI), Y1
	VPMOVZXWQ 16(SI), Y2
	VPMOVZXWQ 24(SI), Y3
	JMP       loaded

wide:
	MOVQ      $32, AX
	VPMOVZXDQ (SI), Y0
	VPMOVZXDQ 16(SI), Y1
	VPMOVZXDQ 32(SI), Y2
	VPMOVZXDQ 48(SI), Y3

loaded:
	VMOVQ AX, X14
	WIDEN(Y0)
	WIDEN(Y1)
	WIDEN(Y2)
	WIDEN(Y3)
	TRANSPOSE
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
	VMOVSD       X0, ret+24(FP)
	VZEROUPPER
	RET
