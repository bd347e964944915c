package quant

import (
	"math"
	mathbits "math/bits"
	"sync"
)

// Scalar is a type of one byte whose scales lie elsewhere, such as in a tensor of their own.
type Scalar struct {
	grid *grid
	// bounds returns, for each code, the least and the greatest number that round to it.
	bounds func() *[256][2]float32
}

// The scalar types.
var (
	Int8 = newScalar(int8Grid)
	E4M3 = newScalar(uneven(fp8Levels(3, 7, 0x7e)))
	E5M2 = newScalar(uneven(fp8Levels(2, 15, 0x7b)))
)

func fp8Levels(mantissaBits, bias, largest int) []float32 {
	levels := make([]float32, 256)
	for code := range 128 {
		exponent, mantissa := code>>mantissaBits, code&(1<<mantissaBits-1)
		if exponent > 0 {
			mantissa |= 1 << mantissaBits
		}
		level := float32(math.Ldexp(float64(mantissa), max(exponent, 1)-bias-mantissaBits))
		if code > largest {
			level = float32(math.NaN())
		}
		levels[code], levels[code|0x80] = level, -level
	}
	return levels
}

func newScalar(g *grid) *Scalar {
	return &Scalar{g, sync.OnceValue(func() *[256][2]float32 {
		bounds, codes := new([256][2]float32), g.ascending()
		for code := range bounds {
			bounds[code] = [2]float32{-math.MaxFloat32, math.MaxFloat32}
		}
		for i, above := range codes[1:] {
			middle := (g.levels[codes[i]] + g.levels[above]) / 2
			bounds[codes[i]][1], bounds[above][0] = middle, middle
		}
		return bounds
	})}
}

// Predict fills codes with those that are nearest to values divided by scale.
func (s *Scalar) Predict(codes, values []byte, scale float32) {
	groups, whole := []group{{scale, 0}}, len(codes)&^(lanes-1)
	s.grid.quantize(codes, values, groups, whole)
	s.grid.quantize(codes[whole:], values[4*whole:], groups, len(codes)-whole)
}

// Dequantize fills values with the levels of codes.
func (s *Scalar) Dequantize(values, codes []byte) {
	s.grid.dequantize(values, codes, []group{{1, 0}}, len(codes))
}

// Fit finds the scale with which some codes were made from their values. Stored bytes do not depend on how.
type Fit struct {
	scalar *Scalar
	// The inverses of the scales that give every code lie between low and high.
	low, high float32
	// These are sums of value times value, and of value times level.
	squares, products float64
}

// NewFit starts without values.
func (s *Scalar) NewFit() Fit { return Fit{scalar: s, high: math.MaxFloat32} }

// Add takes more of the values, and their codes.
func (f *Fit) Add(codes, values []byte) {
	bounds, levels := f.scalar.bounds(), (*[256]float32)(f.scalar.grid.levels)
	low, high := f.low, f.high
	var squares, products float32
	for i, code := range codes {
		word := le.Uint32(values[4*i:])
		x := math.Float32frombits(word)
		squares, products = squares+x*x, products+x*levels[code]
		// Signs are random, so a branch on them would be slow.
		negative, size := word>>31, math.Float32frombits(word&^(1<<31))
		least := math.Float32frombits(math.Float32bits(bounds[code][negative]) ^ negative<<31)
		most := math.Float32frombits(math.Float32bits(bounds[code][negative^1]) ^ negative<<31)
		if least > low*size {
			low = least / size
		}
		if most < high*size {
			high = most / size
		}
	}
	f.low, f.high = low, high
	f.squares, f.products = f.squares+float64(squares), f.products+float64(products)
}

// Scale returns a scale that gives every code: usual if that does, or else the one with the fewest
// bits. If there is none, as for values that are only similar, it returns the one with the least error.
func (f *Fit) Scale(usual float32) float32 {
	// Rounding blurs the ends of the range, which ties narrow to a point.
	const blur = 1 + 1.0/(1<<21)
	least, most := 1/f.high, 1/f.low
	switch {
	case least <= 0 || most <= 0:
	case least/blur <= usual && usual <= most*blur:
		return usual
	case least*blur <= most/blur:
		return shortestIn(least*blur, most/blur)
	case least/blur <= most*blur:
		return shortestIn(least/blur, most*blur)
	}
	return math.Float32frombits(math.Float32bits(float32(f.squares/f.products)) &^ 0xff)
}

// shortestIn returns the positive float in a range that ends in the most zero bits.
func shortestIn(least, most float32) float32 {
	a, b := math.Float32bits(least), math.Float32bits(most)
	return math.Float32frombits(b &^ (1<<mathbits.Len32((a^b)>>1) - 1))
}
