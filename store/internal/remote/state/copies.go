package state

import (
	"errors"
	"math"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// A remote may have several copies of an object: after pushes that raced, a
// repair or a gc. As in a store, a delta can use any shallower copy of its bases.

// AnyDepth is above the depth of every copy that can be decoded.
const AnyDepth = chunks.MaxDepth + 1

var errNoBase = errors.New("the form of it that a delta needs is missing")

// A rank orders copies, the best first. Packs in which a read has failed come after withdrawn, the latest to fail last.
type rank int64

const (
	inUse rank = iota
	withdrawn
	baseless rank = math.MaxInt64
)

// Choice is the best way to decode an object.
type Choice struct {
	Own pack.Location
	// Packs has those of Own and of its bases.
	Packs []pack.Name
	rank  rank
}

// IsOffered reports whether the object can be decoded from packs that are in use, so that a push need not send it.
func (c Choice) IsOffered() bool { return !c.Own.IsZero() && c.rank == inUse }

func (idx *Index) rankOf(held tables.RemoteCopy) rank {
	if failure, hasFailed := idx.failedPacks.Load(held.Pack); hasFailed {
		return withdrawn + failure.(rank)
	}
	if held.Withdrawn {
		return withdrawn
	}
	return inUse
}

// Choose returns the zero Choice if the remote lacks key. Of copies that are as sound, it takes the shallowest.
func (idx *Index) Choose(key object.Key) (Choice, error) { return idx.chooseBelow(key, AnyDepth) }

func (idx *Index) chooseBelow(key object.Key, depth uint8) (best Choice, err error) {
	copies, err := idx.Tables.RemoteCopies(key)
	if err != nil {
		return best, err
	}
	for _, held := range copies {
		if held.Depth >= min(depth, AnyDepth) {
			continue
		}
		choice := Choice{held.Location, []pack.Name{held.Pack}, idx.rankOf(held)}
		for _, baseKey := range chunks.BasesOf(held.Delta) {
			base, err := idx.chooseBelow(baseKey, held.Depth)
			if err != nil {
				return best, err
			}
			choice.Packs, choice.rank = append(choice.Packs, base.Packs...), max(choice.rank, base.rank)
			if base.Own.IsZero() {
				choice.rank = baseless // a store may still have the base
			}
		}
		if best.Own.IsZero() || choice.rank < best.rank || choice.rank == best.rank && held.Depth < best.Own.Depth {
			best = choice
		}
	}
	return best, nil
}

// Locate returns the best copy that is shallower than depth, which is AnyDepth or that of a delta on key.
func (idx *Index) Locate(key object.Key, depth uint8) (chunks.Place, error) {
	best, err := idx.chooseBelow(key, depth)
	switch {
	case err != nil || !best.Own.IsZero():
		return chunks.PlaceOf(best.Own), err
	case depth == AnyDepth:
		return chunks.Place{}, chunks.Damaged(key, chunks.ErrAbsent)
	}
	return chunks.Place{}, chunks.Damaged(key, errNoBase)
}
