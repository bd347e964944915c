//go:build !purego

#include "textflag.h"

DATA backwards<>+0(SB)/8, $0x18191a1b1c1d1e1f
DATA backwards<>+8(SB)/8, $0x1011121314151617
DATA backwards<>+16(SB)/8, $0x08090a0b0c0d0e0f
DATA backwards<>+24(SB)/8, $0x0001020304050607
GLOBL backwards<>(SB), RODATA|NOPTR, $32

// SPREAD puts a constant in each 64-bit lane of r.
#define SPREAD(constant, r) \
	MOVQ         $constant, AX; \
	VPBROADCASTQ AX, r

// LOOKUP gives r the entries for the low six bits of the words in Z0.
#define LOOKUP(low, high, r) \
	VMOVDQA64 Z0, r; \
	VPERMI2W  high, low, r

// Each round takes 32 bytes, and joins their codes in fours, one in each 64-bit lane.
// As in a codeTable, bits lie at the top, and later ones push earlier ones down.
// No lane waits for another: each learns where it starts from a running sum of the lengths.

// func streamAVX512(dst, plane *byte, n int, codes *codeTable) (written int, recent uint64)
TEXT ·streamAVX512(SB), NOSPLIT, $0-48
	MOVQ      dst+0(FP), DI
	MOVQ      plane+8(FP), SI
	MOVQ      n+16(FP), CX
	MOVQ      codes+24(FP), AX
	VMOVDQU64 (AX), Z24
	VMOVDQU64 64(AX), Z25
	VMOVDQU64 128(AX), Z26
	VMOVDQU64 192(AX), Z27
	VMOVDQU64 256(AX), Z28
	VMOVDQU64 320(AX), Z29
	VMOVDQU64 384(AX), Z30
	VMOVDQU64 448(AX), Z31
	VPMOVZXBW backwards<>(SB), Z23
	SPREAD(0x0040004000400040, Z22)
	SPREAD(0x0080008000800080, Z21)
	SPREAD(0x000f000f000f000f, Z20)
	SPREAD(0xffff0000ffff0000, Z19)
	SPREAD(0xffffffff00000000, Z18)
	SPREAD(7, Z17)
	SPREAD(64, Z16)
	SPREAD(0x4038302820181008, Z14) // the bit at which each byte of a lane ends
	SPREAD(0x0808080808080808, Z13)
	VPXORQ      Z12, Z12, Z12
	VPUNPCKLQDQ Z13, Z12, Z13 // copies a lane's low byte to its others
	VPXORQ      Z11, Z11, Z11 // the bits so far, in each lane
	VPXORQ      Z10, Z10, Z10 // the last round's fours
	VPXORQ      Z9, Z9, Z9    // and its eights

round:
	VPMOVZXBW -32(SI)(CX*1), Z0
	VPERMW    Z0, Z23, Z0
	VPTESTMW  Z22, Z0, K1
	VPTESTMW  Z21, Z0, K2
	LOOKUP(Z24, Z25, Z1)
	LOOKUP(Z26, Z27, Z2)
	LOOKUP(Z28, Z29, Z3)
	LOOKUP(Z30, Z31, Z4)
	VMOVDQU16 Z2, K1, Z1
	VMOVDQU16 Z4, K1, Z3
	VMOVDQU16 Z3, K2, Z1

	// Z1 has the codes and Z2 their lengths: in ones, in twos, and in fours.
	VPANDQ     Z20, Z1, Z2
	VPXORQ     Z2, Z1, Z1
	VPSRLD     $16, Z2, Z3
	VPSLLD     $16, Z1, Z4
	VPSRLVD    Z3, Z4, Z4
	VPTERNLOGQ $0xea, Z4, Z19, Z1 // Z1 & Z19 | Z4
	VPSADBW    Z12, Z2, Z5
	VPANDQ     Z18, Z2, Z3
	VPSADBW    Z12, Z3, Z3
	VPSLLQ     $32, Z1, Z4
	VPSRLVQ    Z3, Z4, Z4
	VPTERNLOGQ $0xea, Z4, Z18, Z1

	// A lane starts with up to 7 earlier bits, and the two lanes before it have at least 8. Z6 gets them.
	VALIGNQ   $7, Z10, Z1, Z3
	VMOVDQA64 Z1, Z10
	VPSRLVQ   Z5, Z3, Z3
	VPORQ     Z1, Z3, Z3
	VALIGNQ   $7, Z9, Z3, Z6
	VMOVDQA64 Z3, Z9
	VPSRLVQ   Z5, Z6, Z6
	VPORQ     Z1, Z6, Z6

	// Z2 gets the bit at which each lane ends, and then how far that is from the start of its first byte.
	VALIGNQ $7, Z12, Z5, Z2
	VPADDQ  Z5, Z2, Z2
	VALIGNQ $6, Z12, Z2, Z3
	VPADDQ  Z3, Z2, Z2
	VALIGNQ $4, Z12, Z2, Z3
	VPADDQ  Z3, Z2, Z3
	VPADDQ  Z11, Z3, Z2
	VPERMQ  Z3, Z17, Z3
	VPADDQ  Z3, Z11, Z11
	VPSUBQ  Z5, Z2, Z2
	VPANDQ  Z17, Z2, Z2
	VPADDQ  Z5, Z2, Z2

	// Store the bytes that each lane completes.
	VPSUBQ        Z2, Z16, Z3
	VPSRLVQ       Z3, Z6, Z3
	VPSHUFB       Z13, Z2, Z2
	VPCMPUB       $5, Z14, Z2, K1 // not less
	VPCOMPRESSB   Z3, K1, Z3
	VMOVDQU64     Z3, (DI)
	KMOVQ         K1, AX
	POPCNTQ       AX, AX
	ADDQ          AX, DI
	SUBQ          $32, CX
	JNZ           round

	VPERMQ Z6, Z17, Z6
	VMOVQ  X11, written+32(FP)
	VMOVQ  X6, recent+40(FP)
	VZEROUPPER
	RET
