package chunks

import (
	"errors"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// The rule: each copy of a chunk records a depth, and is decoded only from
// copies of its bases that record a smaller one. So no chain is a cycle, and none
// has more than MaxDepth+1 encodings, whichever copies an index has come to name.
// An index never replaces a copy with a deeper one, so a sound chain stays sound.

// MaxDepth is the greatest depth. A copy that stands alone has depth 0.
const MaxDepth = 3

// BasesOf returns the chunks that a copy depends on.
func BasesOf(d pack.Delta) []object.Key {
	switch {
	case !d.IsDelta():
		return nil
	case d.Second.IsZero():
		return []object.Key{object.ChunkKey(d.Base)}
	}
	return []object.Key{object.ChunkKey(d.Base), object.ChunkKey(d.Second)}
}

// DeltaFrom returns how chunk i of a tensor is predicted from the chunks of
// another. It is zero if the other is too short, and has no depth yet.
func DeltaFrom(other object.Span, cast codec.Cast, i int) pack.Delta {
	start := cast.SourceSize(int64(i) * object.ChunkSize)
	first := int(start / object.ChunkSize)
	if first >= len(other) {
		return pack.Delta{}
	}
	d := pack.Delta{Base: other[first].ID, Cast: cast}
	if cast.Widens() {
		d.Skip, d.BaseSize = uint32(start%object.ChunkSize), uint32(other[first].Size)
	} else if cast != codec.NoCast && first+1 < len(other) {
		d.Second = other[first+1].ID
	}
	return d
}

// basePieces returns the bases of a chunk of the given size, with theirs.
func basePieces(d pack.Delta, size int64) []object.Piece {
	total := d.Cast.SourceSize(size)
	switch {
	case d.Cast.Widens():
		return []object.Piece{{ID: d.Base, Size: int64(d.BaseSize)}}
	case d.Second.IsZero():
		return []object.Piece{{ID: d.Base, Size: total}}
	}
	return []object.Piece{{ID: d.Base, Size: object.ChunkSize}, {ID: d.Second, Size: total - object.ChunkSize}}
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

// withDepth gives d the least depth that its bases allow. It fails with ErrDamaged if none will do.
func (locate Locator) withDepth(d pack.Delta) (pack.Delta, error) {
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
		if at.Base == base.ID || at.Second == base.ID { // or the row is that of another copy
			dependents = append(dependents, pack.NewEntry(keys[i], at))
		}
	}
	return dependents, err
}
