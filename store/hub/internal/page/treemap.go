package page

import (
	"cmp"
	"math"
	"slices"
	"unicode/utf8"
)

const mostTiles = 16

// These are in pixels, and go with the style sheet. A screen too narrow for the picture gets its tiles as rows.
const (
	leastWidth, height = 848.0, 288.0
	// aspect is about how much wider than high the picture is shown.
	aspect = 3.3
	// margin is what a tile has around its text, in either direction.
	margin, letterWidth, lineHeight = 22.0, 9.0, 18.0
	// longestLabel is how much of a name a tile must have room for.
	longestLabel = 80
	// shortestLine is the number of letters that a size or a kind takes.
	shortestLine = 10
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

// picture shows the largest parts: as many as have room for their names.
type picture struct {
	Tiles []tile
	// Others counts the parts without a tile. Rest is their bytes, and All that of all parts.
	Others    int
	Rest, All int64
}

func pictureOf(parts []part) (p picture) {
	parts = slices.DeleteFunc(parts, func(p part) bool { return p.Bytes <= 0 })
	slices.SortStableFunc(parts, func(a, b part) int { return cmp.Compare(b.Bytes, a.Bytes) })
	n := min(len(parts), mostTiles)
	for p.Tiles = treemap(parts[:n]); n > 1 && slices.ContainsFunc(p.Tiles, tile.isCramped); p.Tiles = treemap(parts[:n]) {
		n--
	}
	p.Others, p.Rest, p.All = len(parts)-n, bytesOf(parts[n:]), bytesOf(parts)
	return p
}

func bytesOf(parts []part) (sum int64) {
	for _, p := range parts {
		sum += p.Bytes
	}
	return sum
}

// tile is a part's place in the picture, in percent of its sides.
type tile struct {
	part
	box
}

type box struct{ X, Y, Width, Height float64 }

// isCramped reports whether the tile lacks room for its name, and below that for its size and kind.
func (t tile) isCramped() bool {
	letters := int((t.Width/100*leastWidth - margin) / letterWidth)
	lines := int((t.Height/100*height - margin) / lineHeight)
	if t.Kind != "model" {
		lines--
	}
	const filled = 0.75 // of a line, as names break at their hyphens
	return letters < shortestLine || int(filled*float64(letters*(lines-1))) < min(utf8.RuneCountInString(t.Label), longestLabel)
}

// treemap lays the parts out, the largest first, in rows that keep them close to squares.
func treemap(parts []part) (tiles []tile) {
	remaining := float64(bytesOf(parts))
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
