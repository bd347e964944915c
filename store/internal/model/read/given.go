package read

import (
	"cmp"
	"slices"
	"sync"
)

// extent is a range of bytes.
type extent struct{ start, end int64 }

func (e extent) size() int64 { return e.end - e.start }

func (e extent) contains(other extent) bool { return e.start <= other.start && other.end <= e.end }

// within returns the part of e that lies in outer, which may be empty.
func (e extent) within(outer extent) extent {
	start := min(max(e.start, outer.start), outer.end)
	return extent{start, max(start, min(e.end, outer.end))}
}

// maxGiven bounds the memory, and the cost of a read, for a reader that jumps about.
const maxGiven = 4096

// given has the parts of a file that its reader has kept, and will not ask for again.
type given struct {
	mu sync.Mutex
	// extents are in order, and none touches the next.
	extents []extent
}

// from returns the first extent that ends at offset or later.
func (g *given) from(offset int64) int {
	i, _ := slices.BinarySearchFunc(g.extents, offset, func(e extent, offset int64) int { return cmp.Compare(e.end, offset) })
	return i
}

func (g *given) add(e extent) {
	g.mu.Lock()
	defer g.mu.Unlock()
	first := g.from(e.start)
	last, merged := first, e
	for ; last < len(g.extents) && g.extents[last].start <= e.end; last++ {
		if g.extents[last].within(e).size() > 0 { // the reader has lost some, so nothing is known
			g.extents = append(g.extents[:0], e)
			return
		}
		merged = extent{min(merged.start, g.extents[last].start), max(merged.end, g.extents[last].end)}
	}
	if first < last || len(g.extents) < maxGiven {
		g.extents = slices.Replace(g.extents, first, last, merged)
	}
}

// rest returns the least extent that has all of e that has not been given, and how many bytes that is.
func (g *given) rest(e extent) (rest extent, count int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	rest, count = e, e.size()
	for _, known := range g.extents[g.from(e.start):] {
		if known.start >= e.end {
			break
		}
		count -= known.within(e).size()
		if known.start <= e.start {
			rest.start = min(known.end, e.end)
		} else if known.end >= e.end {
			rest.end = known.start
		}
	}
	return rest, count
}
