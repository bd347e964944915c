package read

import (
	"fmt"
	"sync"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// TreeSet is some private trees whose files and tensors may be opened by their IDs.
type TreeSet struct {
	layouts map[object.ID]bool

	mu sync.Mutex
	// unread are the layouts whose spans are not yet in spans. The index does not lead from a span to its trees.
	unread []object.ID
	spans  map[object.ID]bool
}

// NewTreeSet takes over layouts.
func NewTreeSet(layouts []object.ID) *TreeSet {
	s := &TreeSet{layouts: map[object.ID]bool{}, unread: layouts, spans: map[object.ID]bool{}}
	for _, layout := range layouts {
		s.layouts[layout] = true
	}
	return s
}

func (s *TreeSet) hasSpan(load chunks.Loader, span object.ID) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; !s.spans[span] && len(s.unread) > 0; s.unread = s.unread[1:] {
		layout, err := load.Layout(s.unread[0])
		if chunks.IsLost(err) {
			continue
		} else if err != nil {
			return false, err
		}
		for _, file := range layout.Files {
			for _, piece := range file.Spans {
				s.spans[piece.ID] = true
			}
		}
	}
	return s.spans[span], nil
}

// OpenPrivate implements Source.
func (r *Reader) OpenPrivate(id object.ID, among *TreeSet) (*File, error) {
	if len(among.layouts) == 0 {
		return nil, fmt.Errorf("%v is %w", id, chunks.ErrNotFound)
	}
	isAmong := func(t *Tree) bool { return among.layouts[t.Layout] }
	return r.openObject(id, isAmong, func(span object.ID) (bool, error) { return among.hasSpan(r.objects.Load, span) })
}
