//go:build !purego

#include "textflag.h"

// func moveBitsAVX2(dst, src *byte, dstStride, srcStride, dstShift, srcShift int, mask uint64, count int)
TEXT ·moveBitsAVX2(SB), NOSPLIT, $0-64
	MOVQ         dst+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         dstStride+16(FP), R8
	MOVQ         srcStride+24(FP), R9
	VPBROADCASTQ dstShift+32(FP), X13
	VPBROADCASTQ srcShift+40(FP), X14
	VPBROADCASTQ mask+48(FP), X12
	MOVQ         count+56(FP), CX

loop:
	VMOVDQU (SI), X0
	VPSRLVQ X14, X0, X0
	VPAND   X12, X0, X0
	VPSLLVQ X13, X0, X0
	VPOR    (DI), X0, X0
	VMOVDQU X0, (DI)
	ADDQ    R9, SI
	ADDQ    R8, DI
	DECQ    CX
	JNZ     loop
	RET

// func addAVX2(codes, other *byte, n int, sign byte)
TEXT ·addAVX2(SB), NOSPLIT, $0-25
	MOVQ         codes+0(FP), DI
	MOVQ         other+8(FP), SI
	MOVQ         n+16(FP), CX
	MOVBLZX      sign+24(FP), AX
	VMOVQ        AX, X14
	VPBROADCASTB X14, Y14

loop:
	VMOVDQU (SI), Y0
	VPSIGNB Y14, Y0, Y0
	VPADDB  (DI), Y0, Y0
	VMOVDQU Y0, (DI)
	ADDQ    $32, SI
	ADDQ    $32, DI
	SUBQ    $32, CX
	JNZ     loop
	VZEROUPPER
	RET

// ROUND is grid.round of eight values. VMAXPS gives its first operand, zero, for a NaN.
#define ROUND(from, r) \
	VMOVUPS    from, r; \
	VSUBPS     Y1, r, r; \
	VMULPS     Y2, r, r; \
	VADDPS     Y10, r, r; \
	VMAXPS     Y13, r, r; \
	VMINPS     Y11, r, r; \
	VCVTTPS2DQ r, r

// func quantizeAVX2(codes, values *byte, groups *group, count, length int, bias, largest float32, flip byte)
TEXT ·quantizeAVX2(SB), NOSPLIT, $0-49
	MOVQ         codes+0(FP), DI
	MOVQ         values+8(FP), SI
	MOVQ         groups+16(FP), BX
	MOVQ         count+24(FP), CX
	VBROADCASTSS bias+40(FP), Y10
	VBROADCASTSS largest+44(FP), Y11
	MOVBLZX      flip+48(FP), AX
	VMOVQ        AX, X12
	VPBROADCASTB X12, X12
	VXORPS       Y13, Y13, Y13
	MOVL         $0x3f800000, AX // 1
	VMOVQ        AX, X14

group:
	VMOVSS       (BX), X0
	VBROADCASTSS 4(BX), Y1
	VDIVSS       X0, X14, X2
	VCMPSS       $4, X13, X0, X0 // not equal
	VANDPS       X0, X2, X2
	VBROADCASTSS X2, Y2
	MOVQ         length+32(FP), DX

loop:
	ROUND((SI), Y3)
	ROUND(32(SI), Y4)
	VPACKSSDW    Y4, Y3, Y3
	VEXTRACTI128 $1, Y3, X4
	VPACKUSWB    X4, X3, X3
	VPSHUFD      $0xd8, X3, X3
	VPXOR        X12, X3, X3
	VMOVDQU      X3, (DI)
	ADDQ         $64, SI
	ADDQ         $16, DI
	SUBQ         $16, DX
	JNZ          loop
	ADDQ         $8, BX
	DECQ         CX
	JNZ          group
	VZEROUPPER
	RET

#define WEIGHT(from, to) \
	VPMOVZXBD from, Y2; \
	VPXOR     Y12, Y2, Y2; \
	VCVTDQ2PS Y2, Y2; \
	VSUBPS    Y10, Y2, Y2; \
	VMULPS    Y0, Y2, Y2; \
	VADDPS    Y1, Y2, Y2; \
	VMOVUPS   Y2, to

// func dequantizeAVX2(values, codes *byte, groups *group, count, length int, zero float32, flip uint32)
TEXT ·dequantizeAVX2(SB), NOSPLIT, $0-48
	MOVQ         values+0(FP), DI
	MOVQ         codes+8(FP), SI
	MOVQ         groups+16(FP), BX
	MOVQ         count+24(FP), CX
	VBROADCASTSS zero+40(FP), Y10
	VBROADCASTSS flip+44(FP), Y12

group:
	VBROADCASTSS (BX), Y0
	VBROADCASTSS 4(BX), Y1
	MOVQ         length+32(FP), DX

loop:
	WEIGHT((SI), (DI))
	WEIGHT(8(SI), 32(DI))
	ADDQ $16, SI
	ADDQ $64, DI
	SUBQ $16, DX
	JNZ  loop
	ADDQ $8, BX
	DECQ CX
	JNZ  group
	VZEROUPPER
	RET

// Eight codes each get a copy of one byte.
DATA eightEach<>+0(SB)/8, $0x0000000000000000
DATA eightEach<>+8(SB)/8, $0x0101010101010101
DATA eightEach<>+16(SB)/8, $0x0202020202020202
DATA eightEach<>+24(SB)/8, $0x0303030303030303
GLOBL eightEach<>(SB), RODATA|NOPTR, $32

// func unpackSingleBitsAVX2(codes, src *byte, stride, count int, bit byte)
TEXT ·unpackSingleBitsAVX2(SB), NOSPLIT, $0-33
	MOVQ         codes+0(FP), DI
	MOVQ         src+8(FP), SI
	MOVQ         stride+16(FP), R8
	MOVQ         count+24(FP), CX
	VPBROADCASTB bit+32(FP), Y14
	VMOVDQU      eightEach<>(SB), Y13
	MOVQ         $0x8040201008040201, AX
	VMOVQ        AX, X12
	VPBROADCASTQ X12, Y12

loop:
	VPBROADCASTD (SI), Y0
	VPSHUFB      Y13, Y0, Y0
	VPAND        Y12, Y0, Y0
	VPCMPEQB     Y12, Y0, Y0
	VPAND        Y14, Y0, Y0
	VPOR         (DI), Y0, Y0
	VMOVDQU      Y0, (DI)
	ADDQ         R8, SI
	ADDQ         $32, DI
	DECQ         CX
	JNZ          loop
	VZEROUPPER
	RET

// func packSingleBitsAVX2(dst, codes *byte, stride, up, count int)
TEXT ·packSingleBitsAVX2(SB), NOSPLIT, $0-40
	MOVQ         dst+0(FP), DI
	MOVQ         codes+8(FP), SI
	MOVQ         stride+16(FP), R8
	VPBROADCASTQ up+24(FP), Y14
	MOVQ         count+32(FP), CX

loop:
	VMOVDQU   (SI), Y0
	VPSLLVQ   Y14, Y0, Y0
	VPMOVMSKB Y0, AX
	MOVL      AX, (DI)
	ADDQ      $32, SI
	ADDQ      R8, DI
	DECQ      CX
	JNZ       loop
	VZEROUPPER
	RET
