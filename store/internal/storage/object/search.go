package object

import (
	"slices"
	"sort"
	"strings"
)

// Find returns the index of the entry at path.
func (s Snapshot) Find(path string) (i int, found bool) {
	return slices.BinarySearchFunc(s, path, func(e Entry, path string) int { return strings.Compare(e.Path, path) })
}

// Pieces is a list of spans or chunks that can be searched by offset.
type Pieces struct {
	List []Piece
	// Starts has the offset of each piece, and then the end of the last.
	Starts []int64
}

// NewPieces makes list searchable.
func NewPieces(list []Piece) *Pieces { return &Pieces{list, Starts(list)} }

// Size is that of all pieces together.
func (p *Pieces) Size() int64 { return p.Starts[len(p.List)] }

// Find returns the index of the piece that holds offset.
func (p *Pieces) Find(offset int64) int {
	return sort.Search(len(p.List), func(i int) bool { return p.Starts[i+1] > offset })
}
