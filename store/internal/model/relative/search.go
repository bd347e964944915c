package relative

import (
	"cmp"
	"io"
	"slices"

	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// How many of the newest tensors with a key are considered. Only one of a run's steps is a cast's original.
const (
	similarPerKey   = 4
	originalsPerKey = 16
)

// Search looks for the relative of one tensor.
type Search struct {
	Batch *batch.Batch
	Tensor
	Keys Keys
	// Chunk is one of the tensor's, on which relatives are tried, and Index its number.
	Chunk []byte
	Index int
	// Data has all of the tensor. Little of it is read, and often none.
	Data io.ReaderAt
	// Allows, if set, says which tensors may be a source.
	Allows func(span object.ID) bool
	// SkipsTransposed spares the reading of a column.
	SkipsTransposed bool

	trial trial
	// seen has the spans that need not be looked at again.
	seen []object.ID
}

// Similar returns the tensor of the same type and size that is likeliest to be similar, or zero.
func (s *Search) Similar() (similar object.ID, err error) {
	if s.seen, err = s.Batch.SimilarSpans(s.Keys.sketch, similarPerKey); len(s.seen) > 0 {
		similar = s.seen[0]
	}
	return similar, err
}

// Best returns similar, which may be zero, or a tensor that predicts this one better.
func (s *Search) Best(similar object.ID) (Relative, error) {
	span, err := s.load(similar)
	if err != nil {
		return Relative{}, err
	}
	s.trial = trial{reader: s.Batch.Reader(), hint: s.Hint, i: s.Index, raw: s.Chunk, best: Relative{ID: similar, Chunks: span}}
	if s.Hint.IsBlocks() {
		s.trial.best.Derivation = s.derivation(s.Hint, codec.SameOrder, 0)
	}
	for _, step := range []func() error{s.tryCasts, s.tryAnyType, s.tryTransposed} {
		if err := step(); err != nil || s.trial.isSettled {
			return s.trial.best, err
		}
	}
	return s.trial.best, nil
}

// load returns no chunks for a span that is damaged or not allowed, or for a zero ID.
func (s *Search) load(id object.ID) (object.Span, error) {
	if id.IsZero() || s.Allows != nil && !s.Allows(id) {
		return nil, nil
	}
	span, err := chunks.Loader(s.Batch.Reader().Load).Span(id)
	return span, unlessDamage(err)
}

// tryCasts also finds the originals that have no signs, as they are small or an earlier format has stored them.
func (s *Search) tryCasts() error {
	for n, sketch := range s.Keys.casts {
		ids, err := s.Batch.SimilarSpans(sketch, originalsPerKey)
		if err != nil {
			return err
		}
		s.seen = append(s.seen, ids...)
		for _, id := range ids[:min(len(ids), originalsPerKey)] {
			span, err := s.load(id)
			if err != nil {
				return err
			}
			for _, cast := range s.Hint.Sources()[n].Casts {
				if err := s.trial.try(Relative{id, span, cast.Derivation()}); err != nil || s.trial.isSettled {
					return err
				}
			}
		}
	}
	return nil
}

func (s *Search) tryAnyType() error {
	sources, err := s.sourcesWith(s.Keys.signs)
	if err != nil {
		return err
	}
	for _, source := range sources {
		how, found, err := s.orderOf(source)
		if found && how.IsValid() {
			err = s.trial.try(source.by(how))
		}
		if err != nil || s.trial.isSettled {
			return err
		}
	}
	return nil
}

func (s *Search) tryTransposed() error {
	if !s.HasSigns() || s.SkipsTransposed {
		return nil
	}
	column, err := s.firstColumn()
	if err != nil {
		return err
	}
	sources, err := s.sourcesWith(column)
	if err != nil {
		return err
	}
	for _, source := range sources {
		if how := s.derivation(source.hint, codec.Transposed, 0); how.IsValid() {
			if err := s.trial.try(source.by(how)); err != nil || s.trial.isSettled {
				return err
			}
		}
	}
	return nil
}

// source is a held tensor that has been found by its signs.
type source struct {
	id     object.ID
	chunks object.Span
	hint   codec.Hint
	depth  uint8
}

func (s source) by(how codec.Derivation) Relative { return Relative{s.id, s.chunks, how} }

// sourcesWith lists first the sources that are likely to predict best and to read fastest.
func (s *Search) sourcesWith(all []signs) (sources []source, err error) {
	matches, err := s.Batch.RelatedSpans(families(all, s.Hint), originalsPerKey)
	if err != nil {
		return nil, err
	}
	ofOwnType := 0
	for _, match := range matches {
		from := codec.Hint(match.Key)
		if from == s.Hint && from.IsFloat() {
			if ofOwnType++; ofOwnType > similarPerKey { // the steps of a run
				continue
			}
		}
		if slices.Contains(s.seen, match.Span) {
			continue
		}
		span, err := s.load(match.Span)
		if err != nil {
			return nil, err
		} else if len(span) == 0 {
			continue
		}
		at, err := s.Batch.Reader().Locate(object.ChunkKey(span[0].ID))
		switch {
		case err != nil:
			if err = unlessDamage(err); err != nil {
				return nil, err
			}
		case s.mayComeFrom(from) && at.Depth < chunks.MaxDepth:
			sources = append(sources, source{match.Span, span, from, at.Depth})
		case s.Allows == nil && from.Bits() < s.Hint.Bits() && !IsWellDerived(at.Location, span[0].Size):
			s.Batch.HasLateSource.Store(true)
		}
	}
	slices.SortStableFunc(sources, func(a, b source) int {
		return cmp.Or(cmp.Compare(min(b.hint.Bits(), 16), min(a.hint.Bits(), 16)), cmp.Compare(a.depth, b.depth))
	})
	return sources[:min(len(sources), originalsPerKey)], nil
}

// mayComeFrom keeps a tensor from depending on a coarser copy, which gc can then derive from it.
func (s *Search) mayComeFrom(from codec.Hint) bool {
	if from.IsFloat() {
		return true
	}
	return from.Bits() >= s.Hint.Bits() && s.derivation(from, codec.SameOrder, 0).IsValid()
}
