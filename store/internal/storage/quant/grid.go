package quant

import (
	"cmp"
	"math"
	"slices"
	"sync"
)

// grid gives each code a level.
type grid struct {
	// levels is by code, with NaN for one that no weight is rounded to.
	levels []float32

	// The levels of a linear grid are code XOR flip, less zero. That XOR is at most largest.
	zero, largest float32
	flip          byte

	// nearest is set for any other grid. It returns the codes by nearestIndex.
	nearest func() *[1 << 16]byte
}

var int8Grid = flipped(128, 255, 0x80)

func linear(zero, largest int) *grid { return flipped(zero, largest, 0) }

func flipped(zero, largest int, flip byte) *grid {
	g := &grid{levels: make([]float32, largest+1), zero: float32(zero), largest: float32(largest), flip: flip}
	for code := range g.levels {
		g.levels[code] = float32(code ^ int(flip) - zero)
	}
	return g
}

func uneven(levels []float32) *grid {
	g := &grid{levels: levels}
	g.nearest = sync.OnceValue(g.tabulate)
	return g
}

// nearestIndex is the top half of x, made odd if the rest is not zero, so that what is near a tie differs from one.
func nearestIndex(x float32) uint16 {
	word := math.Float32bits(x)
	return uint16(word>>16 | (word&0xffff+0xffff)>>16)
}

// rank orders floats, with -0 before 0.
func rank(x float32) int32 {
	word := int32(math.Float32bits(x))
	return word ^ word>>31&math.MaxInt32
}

// ascending returns the codes by their levels. Of two with one level it has the lower.
func (g *grid) ascending() (codes []byte) {
	for code, level := range g.levels {
		if !math.IsNaN(float64(level)) {
			codes = append(codes, byte(code))
		}
	}
	slices.SortStableFunc(codes, func(a, b byte) int { return cmp.Compare(rank(g.levels[a]), rank(g.levels[b])) })
	return slices.CompactFunc(codes, func(a, b byte) bool { return rank(g.levels[a]) == rank(g.levels[b]) })
}

// tabulate rounds ties to the even code, and gives 0 for a NaN.
func (g *grid) tabulate() *[1 << 16]byte {
	table, codes := new([1 << 16]byte), g.ascending()
	for index := range table {
		x := math.Float32frombits(uint32(index) << 16)
		if math.IsNaN(float64(x)) {
			continue
		}
		i, _ := slices.BinarySearchFunc(codes, rank(x), func(code byte, r int32) int { return cmp.Compare(rank(g.levels[code]), r) })
		below, above := codes[max(i-1, 0)], codes[min(i, len(codes)-1)]
		middle := (g.levels[below] + g.levels[above]) / 2
		if table[index] = below; x > middle || x == middle && above%2 == 0 {
			table[index] = above
		}
	}
	return table
}

func valueAt(values []byte, i int) float32 { return math.Float32frombits(le.Uint32(values[4*i:])) }

// quantize fills codes from values, which are in groups of the given length.
func (g *grid) quantize(codes, values []byte, groups []group, length int) {
	if g.nearest == nil && quantizeVector(g, codes, values, groups, length) {
		return
	}
	for i, group := range groups {
		var inverse float32
		if group.scale != 0 {
			inverse = 1 / group.scale
		}
		to, from := codes[i*length:][:length], values[4*i*length:][:4*length]
		if g.nearest == nil {
			g.round(to, from, inverse, group.offset)
			continue
		}
		nearest := g.nearest()
		for j := range to {
			to[j] = nearest[nearestIndex(valueAt(from, j)*inverse)]
		}
	}
}

// round takes ties upwards, and a NaN to the lowest level.
func (g *grid) round(codes, values []byte, inverse, offset float32) {
	bias, largest, flip := g.zero+0.5, g.largest, g.flip
	for i := range codes {
		x := float32((valueAt(values, i)-offset)*inverse) + bias
		if x > largest {
			x = largest
		} else if !(x > 0) {
			x = 0
		}
		codes[i] = byte(int32(x)) ^ flip
	}
}

// dequantize fills values from codes, which are in groups of the given length.
func (g *grid) dequantize(values, codes []byte, groups []group, length int) {
	if g.nearest == nil && dequantizeVector(g, values, codes, groups, length) {
		return
	}
	for i, group := range groups {
		to := values[4*i*length:][:4*length]
		for j, code := range codes[i*length:][:length] {
			le.PutUint32(to[4*j:], math.Float32bits(float32(g.levels[code]*group.scale)+group.offset))
		}
	}
}
