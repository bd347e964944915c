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

// GATHER moves 8 exceptions (at DI) even where fewer count.
#define GATHER(i) \
	MOVBLZX i(R8), AX      \
	VMOVQ   (8*i)(SI), X0  \
	VMOVQ   (R9)(AX*8), X1 \
	VPSHUFB X1, X0, X0     \
	VMOVQ   X0, (DI)       \
	POPCNTL AX, AX         \
	ADDQ    AX, DI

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

// func gatherAVX512(exceptions, marks, plane *byte, n int) int
TEXT ·gatherAVX512(SB), NOSPLIT, $0-40
	MOVQ exceptions+0(FP), DI
	MOVQ marks+8(FP), R8
	MOVQ plane+16(FP), SI
	MOVQ n+24(FP), CX

loop:
	KMOVD       (R8), K1
	POPCNTL     (R8), AX
	VMOVDQU     (SI), Y0
	VPCOMPRESSB Y0, K1, Y0
	VMOVDQU     Y0, (DI)
	ADDQ        AX, DI
	REPEAT
	VZEROUPPER
	SUBQ        exceptions+0(FP), DI
	MOVQ        DI, ret+32(FP)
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

// func scatterAVX2(plane, marks, exceptions *byte, n int) int
TEXT ·scatterAVX2(SB), NOSPLIT, $0-40
	MOVQ         plane+0(FP), SI
	MOVQ         marks+8(FP), R8
	MOVQ         exceptions+16(FP), DI
	MOVQ         n+24(FP), CX
	MOVQ         $0x8040201008040201, AX
	VMOVQ        AX, X15
	VPBROADCASTQ X15, Y15
	VMOVDQU      byteOfMark<>(SB), Y14
	VMOVDQU      endOfLowHalf<>(SB), Y13

loop:
	VPBROADCASTD (R8), Y0
	VPSHUFB      Y14, Y0, Y0
	VPAND        Y15, Y0, Y0
	VPCMPEQB     Y15, Y0, Y0 // -1 for each mark

	// Sum those up to each byte, in each lane of 16. NOT of that sum is the number of earlier marks.
	VPSLLQ   $8, Y0, Y1
	VPADDB   Y0, Y1, Y1
	VPSLLQ   $16, Y1, Y2
	VPADDB   Y2, Y1, Y1
	VPSLLQ   $32, Y1, Y2
	VPADDB   Y2, Y1, Y1
	VPSHUFB  Y13, Y1, Y2
	VPADDB   Y2, Y1, Y1
	VPXOR    Y0, Y1, Y1

	MOVWLZX     (R8), AX
	POPCNTL     AX, AX
	POPCNTL     (R8), DX
	VMOVDQU     (DI), X2
	VINSERTI128 $1, (DI)(AX*1), Y2, Y2
	ADDQ        DX, DI
	VPSHUFB     Y1, Y2, Y2
	VMOVDQU     (SI), Y3
	VPBLENDVB   Y0, Y2, Y3, Y3
	VMOVDQU     Y3, (SI)
	REPEAT
	VZEROUPPER
	SUBQ exceptions+16(FP), DI
	MOVQ DI, ret+32(FP)
	RET

// func scatterAVX512(plane, marks, exceptions *byte, n int) int
TEXT ·scatterAVX512(SB), NOSPLIT, $0-40
	MOVQ plane+0(FP), SI
	MOVQ marks+8(FP), R8
	MOVQ exceptions+16(FP), DI
	MOVQ n+24(FP), CX

loop:
	KMOVQ     (R8), K1
	POPCNTQ   (R8), AX
	VMOVDQU64 (DI), Z0
	VMOVDQU64 (SI), Z1
	VPEXPANDB Z0, K1, Z1
	VMOVDQU64 Z1, (SI)
	ADDQ      AX, DI
	ADDQ      $8, R8
	ADDQ      $64, SI
	SUBQ      $64, CX
	JNZ       loop
	VZEROUPPER
	SUBQ      exceptions+16(FP), DI
	MOVQ      DI, ret+32(FP)
	RET

// func countMarksPOPCNT(marks *byte, n int) int
TEXT ·countMarksPOPCNT(SB), NOSPLIT, $0-24
	MOVQ marks+0(FP), SI
	MOVQ n+8(FP), CX
	XORQ DI, DI

loop:
	POPCNTQ (SI), AX
	POPCNTQ 8(SI), BX
	POPCNTQ 16(SI), DX
	POPCNTQ 24(SI), R8
	ADDQ    BX, AX
	ADDQ    R8, DX
	ADDQ    AX, DI
	ADDQ    DX, DI
	ADDQ    $32, SI
	SUBQ    $32, CX
	JNZ     loop
	MOVQ    DI, ret+16(FP)
	RET

DATA byteOfMark<>+0(SB)/8, $0x0000000000000000
DATA byteOfMark<>+8(SB)/8, $0x0101010101010101
DATA byteOfMark<>+16(SB)/8, $0x0202020202020202
DATA byteOfMark<>+24(SB)/8, $0x0303030303030303
GLOBL byteOfMark<>(SB), RODATA, $32

DATA endOfLowHalf<>+0(SB)/8, $0x8080808080808080
DATA endOfLowHalf<>+8(SB)/8, $0x0707070707070707
DATA endOfLowHalf<>+16(SB)/8, $0x8080808080808080
DATA endOfLowHalf<>+24(SB)/8, $0x0707070707070707
GLOBL endOfLowHalf<>(SB), RODATA, $32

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
