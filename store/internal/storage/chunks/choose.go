package chunks

import (
	"errors"
	"slices"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/bufpool"
)

// maxRunDepth is how deep deltas of one type go. It leaves room for a cast of
// any of them, and has the deepest read at more than half the speed of the first.
const maxRunDepth = MaxDepth - 1

// maxCounted bounds the deltas on one base that a choice takes into account.
const maxCounted = 16

// EncodeNear appends a chunk's encoding to dst. similar is a chunk of its type and
// size; the base is that or one of its own bases, unless none is sound or pays.
func (r Reader) EncodeNear(dst []byte, c Chunk, similar object.Key, index tables.Reader) (pack.Header, []byte, error) {
	var line lineage
	defer line.returnBuffers()
	base, err := line.choose(r, c, similar, index)
	switch {
	case errors.Is(err, ErrDamaged):
		return c.Alone(dst)
	case err != nil:
		return pack.Header{}, nil, err
	case base == nil && line[0].at.IsDelta(): // a cast that is too deep to be a base, although its own bases are not
		return r.EncodeAgainst(dst, c, line[0].at.Delta)
	case base == nil:
		return c.Alone(dst)
	}
	return c.Against(dst, pack.Delta{Base: base.key.ID, Depth: base.at.Depth + 1}, codec.Base{Source: *base.raw})
}

// lineage is a chunk's bases of its own type, from the first to the chunk itself.
type lineage []*ancestor

type ancestor struct {
	key object.Key
	at  Place
	raw *[]byte
	// cost is the estimated size of the new chunk as a delta against this one.
	cost int64
}

func (l *lineage) returnBuffers() {
	for _, a := range *l {
		if a.raw != nil {
			bufpool.Return(a.raw)
		}
	}
}

func (l *lineage) choose(r Reader, c Chunk, similar object.Key, index tables.Reader) (*ancestor, error) {
	if err := l.trace(r.Locate, similar); err != nil {
		return nil, err
	}
	limit := uint8(maxRunDepth)
	if first := (*l)[0].at; first.IsDelta() && !first.Derivation.Widens() { // the cast has been made already
		limit = MaxDepth
	}
	usable := slices.DeleteFunc(slices.Clone(*l), func(a *ancestor) bool { return a.at.Depth >= limit })
	if err := usable.decode(r, c); err != nil || len(usable) == 0 {
		return nil, err
	}
	i, err := usable.pick(index, len(usable) < len(*l))
	if i < 0 || err != nil {
		return nil, err
	}
	base := usable[i]
	if object.KeyOf(object.KindChunk, *base.raw) != base.key {
		return nil, mismatch(base.key, base.at)
	}
	return base, r.checkHeaders(base.key, base.at)
}

func (l *lineage) trace(locate Locator, key object.Key) error {
	for {
		at, err := locate(key)
		if err != nil {
			return err
		}
		*l = slices.Insert(*l, 0, &ancestor{key: key, at: at})
		if !at.IsDelta() || at.IsDerived() {
			return nil
		}
		key, locate = object.ChunkKey(at.Base), locate.Below(at.Depth)
	}
}

// decode reads each ancestor from the one before, and estimates c against it.
func (l lineage) decode(r Reader, c Chunk) (err error) {
	for i, a := range l {
		loadBase := r.below(a.at.Depth).loadUnchecked
		if i > 0 {
			loadBase = func(dst []byte, _ object.Key) ([]byte, error) { return append(dst, *l[i-1].raw...), nil }
		}
		a.raw = bufpool.Borrow(0)
		raw, err := r.decodeWith(*a.raw, a.key, a.at, loadBase)
		if err != nil {
			return err
		}
		if *a.raw = raw; len(raw) != len(c.Raw) {
			return Damaged(a.key, errors.New("it has another size"))
		}
		if len(l) > 1 {
			a.cost = int64(codec.Estimate(c.Raw, c.Hint, codec.Base{Source: raw}))
		}
	}
	return nil
}

// pick returns the ancestor to use as the base, or -1 for none.
//
// A training run soon reaches the greatest depth, and later steps must share a
// base from which they drift away. isFull says that this is the case. Those steps
// form a block with that base. A new block starts, one level up, once the next step
// would cost more than the block's average: from there on the average only grows.
func (l lineage) pick(index tables.Reader, isFull bool) (int, error) {
	i := len(l) - 1
	// Fine-tunes of one model are closer to it than to each other, and read faster so.
	for i > 0 && l[i-1].cost <= l[i].cost+l[i].cost/32 {
		i, isFull = i-1, false
	}
	if !isFull || i == 0 {
		return i, nil
	}
	block, err := averageUnder(index, pack.NewEntry(l[i].key, l[i].at.Location))
	if err != nil || l[i].cost <= block {
		return i, err
	}
	// The same goes for the blocks on one base, and what starts anew then is a chunk that stands alone.
	if l[i-1].at.IsDelta() {
		return i - 1, nil
	}
	all, err := averageUnder(index, pack.NewEntry(l[i-1].key, l[i-1].at.Location))
	if block > all {
		return -1, err
	}
	return i - 1, err
}

// averageUnder returns the average stored size of a chunk and the deltas of its type that depend on it.
func averageUnder(index tables.Reader, top pack.Entry) (int64, error) {
	entries := []pack.Entry{top}
	var total int64
	for i := 0; i < len(entries); i++ {
		at := entries[i].Location
		total += at.Length
		if at.Depth >= maxRunDepth {
			continue
		}
		dependents, err := Dependents(index, entries[i].Key, maxCounted)
		if err != nil {
			return 0, err
		}
		for _, d := range dependents {
			if !d.IsDerived() && d.Depth > at.Depth {
				entries = append(entries, d)
			}
		}
	}
	return total / int64(len(entries)), nil
}
