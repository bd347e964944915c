//go:build !purego

#include "textflag.h"

// Each kernel takes 32 bytes of the plane (at SI) and their marks (at R8) at a time.
#define REPEAT \
	ADDQ $4, R8  \
	ADDQ $32, SI \
	SUBQ $32, CX \
	JNZ  loop

#define BROADCAST(value, x, y) \
	MOVL         value, AX \
	VMOVQ        AX, x     \
	VPBROADCASTW x, y

// GATHER and SCATTER move 8 exceptions (at DI) even where fewer count.
#define GATHER(i) \
	MOVBLZX i(R8), AX      \
	VMOVQ   (8*i)(SI), X0  \
	VMOVQ   (R9)(AX*8), X1 \
	VPSHUFB X1, X0, X0     \
	VMOVQ   X0, (DI)       \
	POPCNTL AX, AX         \
	ADDQ    AX, DI

#define SCATTER(i) \
	MOVBLZX   i(R8), AX      \
	VMOVQ     (DI), X0       \
	VMOVQ     (R9)(AX*8), X1 \
	VMOVQ     (8*i)(SI), X2  \
	VPSHUFB   X1, X0, X0     \
	VPBLENDVB X1, X2, X0, X0 \
	VMOVQ     X0, (8*i)(SI)  \
	POPCNTL   AX, AX         \
	ADDQ      AX, DI

// func markOthersAVX2(marks, plane *byte, n int, common byte)
TEXT ·markOthersAVX2(SB), NOSPLIT, $0-25
	MOVQ         marks+0(FP), R8
	MOVQ         plane+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVBLZX      common+24(FP), AX
	VMOVQ        AX, X15
	VPBROADCASTB X15, Y15

loop:
	VPCMPEQB  (SI), Y15, Y0
	VPMOVMSKB Y0, DX
	NOTL      DX
	MOVL      DX, (R8)
	REPEAT
	VZEROUPPER
	RET

// func packNibblesAVX2(packed, marks, plane *byte, n int, low byte)
TEXT ·packNibblesAVX2(SB), NOSPLIT, $0-33
	MOVQ         packed+0(FP), DI
	MOVQ         marks+8(FP), R8
	MOVQ         plane+16(FP), SI
	MOVQ         n+24(FP), CX
	MOVBLZX      low+32(FP), AX
	VMOVQ        AX, X15
	VPBROADCASTB X15, Y15
	BROADCAST($0x0f0f, X14, Y14)
	BROADCAST($0x1001, X13, Y13)

loop:
	VMOVDQU      (SI), Y0
	VPSUBB       Y15, Y0, Y0
	VPMINUB      Y14, Y0, Y0
	VPCMPEQB     Y14, Y0, Y1
	VPMOVMSKB    Y1, DX
	MOVL         DX, (R8)
	VPMADDUBSW   Y13, Y0, Y0 // even + 16*odd
	VEXTRACTI128 $1, Y0, X1
	VPACKUSWB    X1, X0, X0
	VMOVDQU      X0, (DI)
	ADDQ         $16, DI
	REPEAT
	VZEROUPPER
	RET

// func unpackNibblesAVX2(plane, marks, packed *byte, n int, low byte)
TEXT ·unpackNibblesAVX2(SB), NOSPLIT, $0-33
	MOVQ         plane+0(FP), SI
	MOVQ         marks+8(FP), R8
	MOVQ         packed+16(FP), DI
	MOVQ         n+24(FP), CX
	MOVBLZX      low+32(FP), AX
	VMOVQ        AX, X15
	VPBROADCASTB X15, Y15
	BROADCAST($0x0f0f, X14, Y14)

loop:
	VPMOVZXBW (DI), Y0
	VPSLLW    $4, Y0, Y1
	VPOR      Y1, Y0, Y0
	VPAND     Y14, Y0, Y0
	VPCMPEQB  Y14, Y0, Y1
	VPMOVMSKB Y1, DX
	MOVL      DX, (R8)
	VPADDB    Y15, Y0, Y0
	VMOVDQU   Y0, (SI)
	ADDQ      $16, DI
	REPEAT
	VZEROUPPER
	RET

// func gatherAVX2(exceptions, marks, plane *byte, n int, shuffles *[256][8]byte) int
TEXT ·gatherAVX2(SB), NOSPLIT, $0-48
	MOVQ exceptions+0(FP), DI
	MOVQ marks+8(FP), R8
	MOVQ plane+16(FP), SI
	MOVQ n+24(FP), CX
	MOVQ shuffles+32(FP), R9

loop:
	CMPL (R8), $0
	JEQ  next
	GATHER(0)
	GATHER(1)
	GATHER(2)
	GATHER(3)

next:
	REPEAT
	SUBQ exceptions+0(FP), DI
	MOVQ DI, ret+40(FP)
	RET

// func scatterAVX2(plane, marks, exceptions *byte, n int, shuffles *[256][8]byte) int
TEXT ·scatterAVX2(SB), NOSPLIT, $0-48
	MOVQ plane+0(FP), SI
	MOVQ marks+8(FP), R8
	MOVQ exceptions+16(FP), DI
	MOVQ n+24(FP), CX
	MOVQ shuffles+32(FP), R9

loop:
	CMPL (R8), $0
	JEQ  next
	SCATTER(0)
	SCATTER(1)
	SCATTER(2)
	SCATTER(3)

next:
	REPEAT
	SUBQ exceptions+16(FP), DI
	MOVQ DI, ret+40(FP)
	RET

// IN_RANGE gives ones for the floats at from that are in the range. Y13 has all bits but the sign.
// Y14 and Y15 are such that a signed comparison does the work of an unsigned one.
#define IN_RANGE(from, r) \
	VPAND    from, Y13, r; \
	VPSUBW   Y14, r, r; \
	VPCMPGTW r, Y15, r

// func markRangeAVX2(marks, floats *byte, n int, low, length uint16)
TEXT ·markRangeAVX2(SB), NOSPLIT, $0-28
	MOVQ         marks+0(FP), DI
	MOVQ         floats+8(FP), SI
	MOVQ         n+16(FP), CX
	VPCMPEQD     Y13, Y13, Y13
	VPSLLW       $15, Y13, Y12
	VPSRLW       $1, Y13, Y13
	VPBROADCASTW low+24(FP), Y14
	VPBROADCASTW length+26(FP), Y15
	VPXOR        Y12, Y14, Y14
	VPXOR        Y12, Y15, Y15

loop:
	IN_RANGE((SI), Y0)
	IN_RANGE(32(SI), Y1)
	VPACKSSWB Y1, Y0, Y0
	VPERMQ    $0xd8, Y0, Y0
	VPMOVMSKB Y0, AX
	MOVL      AX, (DI)
	ADDQ      $64, SI
	ADDQ      $4, DI
	SUBQ      $32, CX
	JNZ       loop
	VZEROUPPER
	RET
