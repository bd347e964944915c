package page

import (
	"cmp"
	"math"
	"slices"
)

const (
	mostTiles = 36
	// aspect is about how much wider than high the picture is shown.
	aspect = 3.5
)

// part is something that takes space.
type part struct {
	Label string
	// Kind is model, group, folder or rest.
	Kind   string
	Bytes  int64
	Models int
	// key and value make the address of its page, if it has one.
	key, value string
}

// Link returns the address of the part's page, or "".
func (p part) Link() string {
	if p.key == "" {
		return ""
	}
	return link(p.key, p.value)
}

// tile is a part's place in the picture, in percent of its sides.
type tile struct {
	part
	box
}

type box struct{ X, Y, Width, Height float64 }

// treemap lays the parts out in rows that keep them close to squares. The smallest share one tile.
func treemap(parts []part) (tiles []tile) {
	parts = largest(parts)
	var remaining float64
	for _, p := range parts {
		remaining += float64(p.Bytes)
	}
	free := box{0, 0, 100, 100}
	for len(parts) > 0 {
		width := free.Width * aspect
		n, sum := bestRow(parts, remaining, min(width, free.Height), max(width, free.Height))
		var row box
		upright := width >= free.Height
		row, free = free.cut(sum/remaining, upright)
		remaining -= sum
		for _, p := range parts[:n] {
			var own box
			own, row = row.cut(float64(p.Bytes)/sum, !upright)
			sum -= float64(p.Bytes)
			tiles = append(tiles, tile{p, own})
		}
		parts = parts[n:]
	}
	return tiles
}

// largest sorts the parts that take any space, and joins those that are too many or too small to see.
func largest(parts []part) []part {
	parts = slices.DeleteFunc(parts, func(p part) bool { return p.Bytes <= 0 })
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(b.Bytes, a.Bytes) })
	if len(parts) <= mostTiles {
		return parts
	}
	rest := part{Label: count(len(parts)-mostTiles+1, "other"), Kind: "rest"}
	for _, p := range parts[mostTiles-1:] {
		rest.Bytes += p.Bytes
	}
	return append(parts[:mostTiles-1], rest)
}

// bestRow returns how many parts to lay along the short side of the space that is left, and their sum.
func bestRow(parts []part, remaining, short, long float64) (n int, sum float64) {
	best := math.Inf(1)
	for n < len(parts) {
		grown := sum + float64(parts[n].Bytes)
		thickness, worst := long*grown/remaining, 0.0
		for _, p := range parts[:n+1] {
			length := short * float64(p.Bytes) / grown
			worst = max(worst, length/thickness, thickness/length)
		}
		if worst > best {
			break
		}
		n, sum, best = n+1, grown, worst
	}
	return n, sum
}

// cut takes a fraction off the left of a box if upright, and otherwise off its top.
func (b box) cut(fraction float64, upright bool) (taken, rest box) {
	taken, rest = b, b
	if upright {
		taken.Width *= fraction
		rest.X, rest.Width = b.X+taken.Width, b.Width-taken.Width
	} else {
		taken.Height *= fraction
		rest.Y, rest.Height = b.Y+taken.Height, b.Height-taken.Height
	}
	return taken, rest
}
