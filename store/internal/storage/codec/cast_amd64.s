//go:build !purego

#include "textflag.h"

// Each kernel makes n bytes of dst, 32 at a time.

// SHIFT_DOWN is shiftDown by 16 bits. Y14 has round, and Y15 that times 0x7fff.
#define SHIFT_DOWN(r) \
	VPSRLD $16, r, Y2; \
	VPAND  Y14, Y2, Y2; \
	VPADDD Y15, r, r; \
	VPADDD Y2, r, r; \
	VPSRLD $16, r, r

// func toBF16AVX2(dst, src *byte, n, round int)
TEXT ·toBF16AVX2(SB), NOSPLIT, $0-32
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVQ         round+24(FP), AX
	VMOVQ        AX, X14
	VPBROADCASTD X14, Y14
	VPSLLD       $15, Y14, Y15
	VPSUBD       Y14, Y15, Y15

loop:
	VMOVDQU   (SI), Y0
	VMOVDQU   32(SI), Y1
	SHIFT_DOWN(Y0)
	SHIFT_DOWN(Y1)
	VPACKUSDW Y1, Y0, Y0
	VPERMQ    $0xd8, Y0, Y0
	VMOVDQU   Y0, (DI)
	ADDQ      $64, SI
	ADDQ      $32, DI
	SUBQ      $32, CX
	JNZ       loop
	VZEROUPPER
	RET

// NARROW makes a NaN infinite and then rounds. Y14 has all bits but the sign, and Y15 infinity.
#define NARROW(from, to) \
	VMOVDQU   from, Y0; \
	VPANDN    Y0, Y14, Y1; \
	VPAND     Y14, Y0, Y0; \
	VPMINUD   Y15, Y0, Y0; \
	VPOR      Y1, Y0, Y0; \
	VCVTPS2PH $0, Y0, to

// func roundToF16AVX2(dst, src *byte, n int)
TEXT ·roundToF16AVX2(SB), NOSPLIT, $0-24
	MOVQ     dst+0(FP), DI
	MOVQ     src+8(FP), SI
	MOVQ     n+16(FP), CX
	VPCMPEQD Y14, Y14, Y14
	VPSRLD   $24, Y14, Y15
	VPSLLD   $23, Y15, Y15
	VPSRLD   $1, Y14, Y14

loop:
	NARROW((SI), (DI))
	NARROW(32(SI), 16(DI))
	ADDQ $64, SI
	ADDQ $32, DI
	SUBQ $32, CX
	JNZ  loop
	VZEROUPPER
	RET

// func widenBF16AVX2(dst, src *byte, n int)
TEXT ·widenBF16AVX2(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX

loop:
	VPMOVZXWD (SI), Y0
	VPSLLD    $16, Y0, Y0
	VMOVDQU   Y0, (DI)
	ADDQ      $16, SI
	ADDQ      $32, DI
	SUBQ      $32, CX
	JNZ       loop
	VZEROUPPER
	RET

// func widenF16AVX2(dst, src *byte, n int)
TEXT ·widenF16AVX2(SB), NOSPLIT, $0-24
	MOVQ     dst+0(FP), DI
	MOVQ     src+8(FP), SI
	MOVQ     n+16(FP), CX
	VPCMPEQD Y14, Y14, Y14
	VPSRLD   $31, Y14, Y14
	VPSLLD   $22, Y14, Y14

loop:
	VCVTPH2PS (SI), Y0

	// That has set the top bit of each NaN's payload, which Y14 has. Clear it where it was clear.
	VCMPPS    $3, Y0, Y0, Y1
	VPMOVZXWD (SI), Y2
	VPSLLD    $13, Y2, Y2
	VPANDN    Y14, Y2, Y2
	VPAND     Y2, Y1, Y1
	VPXOR     Y1, Y0, Y0
	VMOVDQU   Y0, (DI)
	ADDQ      $16, SI
	ADDQ      $32, DI
	SUBQ      $32, CX
	JNZ       loop
	VZEROUPPER
	RET
