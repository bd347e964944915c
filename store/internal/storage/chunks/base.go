package chunks

import (
	"errors"
	"slices"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// The rule: each copy of a chunk records a depth, and is decoded only from
// copies of its bases that record a smaller one. So no chain is a cycle, and none
// has more than MaxDepth+1 encodings, whichever copies an index has come to name.
// An index never replaces a copy with a deeper one, so a sound chain stays sound.
// Package derive does, once it has made sure of that.

// MaxDepth is the greatest depth. A copy that stands alone has depth 0.
const MaxDepth = 3

// BasesOf returns the chunks that a copy depends on.
func BasesOf(d pack.Delta) (keys []object.Key) {
	for _, id := range d.Bases() {
		keys = append(keys, object.ChunkKey(id))
	}
	return keys
}

// DeltaFrom returns how chunk i of a tensor, which has the given size, is predicted from the chunks
// of its source. That has no depth yet, and is zero if the source is too short or too much of it is needed.
func DeltaFrom(source object.Span, how codec.Derivation, i, size int) pack.Delta {
	start, end := how.Extent(int64(i)*object.ChunkSize, size)
	first, last := int(start/object.ChunkSize), int((end-1)/object.ChunkSize)
	if start == end || last >= len(source) || last-first >= pack.MaxBases {
		return pack.Delta{}
	}
	var bases []object.ID
	for _, chunk := range source[first : last+1] {
		bases = append(bases, chunk.ID)
	}
	d := pack.Delta{Derivation: how}.WithBases(bases...)
	if how.Order != codec.SameOrder || how.To.IsQuantized() {
		d.Index = uint32(i)
	} else if how.Widens() {
		d.Index, d.BaseSize = uint32(i%2), uint32(source[first].Size)
	}
	return d
}

var errTooDeep = errors.New("the form of it that a delta needs is missing")

// Below finds only the copies whose depth is less than the given one.
func (locate Locator) Below(depth uint8) Locator {
	return func(key object.Key) (Place, error) {
		at, err := locate(key)
		if err == nil && at.Depth >= min(depth, MaxDepth) {
			return at, Damaged(key, errTooDeep)
		}
		return at, err
	}
}

// Chain returns the copies that it takes to decode key: its own last, and each base before its delta.
func (locate Locator) Chain(key object.Key) (chain []pack.Entry, err error) {
	at, err := locate(key)
	if err != nil {
		return nil, err
	}
	for _, base := range BasesOf(at.Delta) {
		below, err := locate.Below(at.Depth).Chain(base)
		if err != nil {
			return nil, err
		}
		chain = append(chain, below...)
	}
	return append(chain, pack.NewEntry(key, at.Location)), nil
}

// Has reports whether locate finds all that it takes to decode key.
func (locate Locator) Has(key object.Key) (bool, error) {
	_, err := locate.Chain(key)
	if errors.Is(err, ErrDamaged) {
		return false, nil
	}
	return err == nil, err
}

// WithDepth gives d the least depth that its bases allow. It fails with ErrDamaged if none will do.
func (locate Locator) WithDepth(d pack.Delta) (pack.Delta, error) {
	d.Depth = 0
	for _, base := range BasesOf(d) {
		at, err := locate.Below(MaxDepth)(base)
		if err != nil {
			return pack.Delta{}, err
		}
		d.Depth = max(d.Depth, at.Depth+1)
	}
	return d, nil
}

// Dependents returns the copies that index names and that depend on base.
func Dependents(index tables.Reader, base object.Key, limit int) ([]pack.Entry, error) {
	var keys []object.Key
	for id, err := range index.Parents(base.ID, object.KindChunk) {
		if err != nil {
			return nil, err
		}
		if keys = append(keys, object.ChunkKey(id)); len(keys) == limit {
			break
		}
	}
	locations, err := index.Locate(keys...)
	var dependents []pack.Entry
	for i, at := range locations {
		if slices.Contains(at.Bases(), base.ID) { // or the row is that of another copy
			dependents = append(dependents, pack.NewEntry(keys[i], at))
		}
	}
	return dependents, err
}
