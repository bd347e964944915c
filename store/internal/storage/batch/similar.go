package batch

import (
	"errors"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// maxInFamily bounds the staged spans that one family of keys leads to.
const maxInFamily = 32

// SimilarSpans returns the spans that share keys with sketch: those that share
// most first, and of those the newest. It looks at no more than perKey for each
// key, so its cost does not depend on the size of the store.
func (b *Batch) SimilarSpans(sketch []uint64, perKey int) (spans []object.ID, err error) {
	if len(sketch) == 0 {
		return nil, nil
	}
	var staged []tables.Match
	b.mu.Lock()
	for _, key := range sketch {
		most := len(staged) + perKey
		for _, match := range b.families[key>>8] {
			if match.Key == key && len(staged) < most {
				staged = append(staged, match)
			}
		}
	}
	b.mu.Unlock()
	indexed, err := b.index().Similar(sketch, perKey)
	for _, match := range b.byVotes(append(staged, indexed...)) {
		spans = append(spans, match.Span)
	}
	return spans, err
}

// RelatedSpans is SimilarSpans for all the keys in some families. It gives each span with one of its keys.
func (b *Batch) RelatedSpans(families []uint64, perKey int) ([]tables.Match, error) {
	if len(families) == 0 {
		return nil, nil
	}
	var staged []tables.Match
	b.mu.Lock()
	for _, family := range families {
		staged = append(staged, b.families[family]...)
	}
	b.mu.Unlock()
	indexed, err := b.index().Related(families, perKey)
	return b.byVotes(append(staged, indexed...)), err
}

// byVotes returns each span once, the most frequent first.
func (b *Batch) byVotes(matches []tables.Match) []tables.Match {
	votes := map[object.ID]int{}
	matches = slices.DeleteFunc(matches, func(m tables.Match) bool {
		votes[m.Span]++
		return votes[m.Span] > 1
	})
	slices.SortStableFunc(matches, func(x, y tables.Match) int { return votes[y.Span] - votes[x.Span] })
	// The keys of a span outlast it while gc runs.
	return slices.DeleteFunc(matches, func(m tables.Match) bool {
		_, err := b.locate(object.SpanKey(m.Span))
		return errors.Is(err, chunks.ErrAbsent)
	})
}
