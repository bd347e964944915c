// Package derive re-encodes quantized and converted tensors whose source came after them, or has been removed.
//
// Unlike rebase it makes chunks deeper, which an index never does by itself. So the new
// copies go into a record that says so, which is committed while nobody else writes.
package derive

import (
	"cmp"
	"slices"

	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/object"
)

// Copies collects the files that are likely to have been made from others. Its zero value is empty.
type Copies struct {
	files []file
	seen  map[object.ID]bool
}

type file struct {
	turn    int
	tensors []held
}

// held is a tensor in the store.
type held struct {
	relative.Tensor
	span object.ID
}

// Note takes a live layout.
func (c *Copies) Note(layout *object.Layout) {
	for _, cut := range layout.Files {
		turn := relative.Turn(cut.Format, cut.Tensors)
		if turn == 0 {
			continue
		}
		if c.seen == nil {
			c.seen = map[object.ID]bool{}
		}
		tensors := slices.DeleteFunc(withSigns(cut), func(t held) bool { return c.seen[t.span] })
		for _, t := range tensors {
			c.seen[t.span] = true
		}
		if len(tensors) > 0 {
			c.files = append(c.files, file{turn, tensors})
		}
	}
}

// IsEmpty reports whether there are none.
func (c *Copies) IsEmpty() bool { return len(c.files) == 0 }

// coarsestFirst lets a copy leave its source before that is made deeper in turn.
func (c *Copies) coarsestFirst() []file {
	slices.SortStableFunc(c.files, func(a, b file) int { return cmp.Compare(b.turn, a.turn) })
	return c.files
}

// withSigns returns those of a file's tensors that are spans, and can be found by their signs.
func withSigns(cut object.FileLayout) (tensors []held) {
	for i, listed := range tensor.Describe("", cut.Tensors, cut.Spans) {
		if t := relative.Describe(cut.Tensors[i]); listed.ID != nil && t.HasSigns() {
			tensors = append(tensors, held{t, *listed.ID})
		}
	}
	return tensors
}
