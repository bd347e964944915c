package codec

import (
	"math"
	"math/rand/v2"
	"testing"
)

func narrow(c Cast, f32 uint32) uint16 {
	dst := make([]byte, 2)
	c.Apply(dst, le.AppendUint32(nil, f32))
	return le.Uint16(dst)
}

func widen(c Cast, half uint16) uint32 {
	dst := make([]byte, 4)
	c.Apply(dst, le.AppendUint16(nil, half))
	return le.Uint32(dst)
}

// Stored bytes depend on these, even on the odd ones. docs/codec.md has them too.
func TestCastVectors(t *testing.T) {
	for f32, want := range map[uint32][4]uint16{
		0x3f800000: {0x3f80, 0x3f80, 0x3c00, 0x3c00}, // 1
		0x3f808000: {0x3f80, 0x3f80, 0x3c04, 0x3c04}, // a tie in bf16, down to even
		0x3f818000: {0x3f82, 0x3f81, 0x3c0c, 0x3c0c}, // and up to even
		0xbdcccccd: {0xbdcd, 0xbdcc, 0xae66, 0xae66}, // -0.1
		0x3f803000: {0x3f80, 0x3f80, 0x3c02, 0x3c01}, // a tie in f16
		0x33c00000: {0x33c0, 0x33c0, 0x0002, 0x0001}, // a tie among its subnormals
		0x477ff000: {0x4780, 0x477f, 0x7c00, 0x7bff}, // 65520
		0x7f800000: {0x7f80, 0x7f80, 0x7c00, 0x7c00}, // infinity
		0xffffffff: {0x0000, 0xffff, 0xfc00, 0xfc00}, // a NaN
	} {
		for i, c := range []Cast{RoundToBF16, TruncateToBF16, RoundToF16, TruncateToF16} {
			if got := narrow(c, f32); got != want[i] {
				t.Errorf("cast %d of %08x is %04x, want %04x", c, f32, got, want[i])
			}
		}
	}
	for half, want := range map[uint16][2]uint32{
		0x3c00: {0x3c000000, 0x3f800000},
		0x8001: {0x80010000, 0xb3800000},
		0x7e01: {0x7e010000, 0x7fc02000},
	} {
		if got := [2]uint32{widen(WidenBF16, half), widen(WidenF16, half)}; got != want {
			t.Errorf("%04x widens to %08x, want %08x", half, got, want)
		}
	}
}

func TestCastsGiveTheNeighbouringValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, kind := range []struct {
		round, truncate, widen Cast
		largest                uint16
	}{{RoundToBF16, TruncateToBF16, WidenBF16, 0x7f7f}, {RoundToF16, TruncateToF16, WidenF16, 0x7bff}} {
		for below := range kind.largest {
			low, high := widen(kind.widen, below), widen(kind.widen, below+1)
			middle := math.Float32bits(float32((float64(math.Float32frombits(low)) + float64(math.Float32frombits(high))) / 2))
			for _, x := range []uint32{low, middle - 1, middle, middle + 1, high - 1, low + random.Uint32N(high-low)} {
				nearest := below
				if x > middle || x == middle && below%2 == 1 {
					nearest++
				}
				if narrow(kind.round, x) != nearest || narrow(kind.truncate, x) != below || narrow(kind.round, x|1<<31) != nearest|1<<15 {
					t.Fatalf("%08x, between %04x and the next, rounds to %04x and truncates to %04x", x, below, narrow(kind.round, x), narrow(kind.truncate, x))
				}
			}
		}
	}
}
