package mirror

import (
	"errors"
	"math"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/tables"
)

// A remote may have several copies of an object: after pushes that raced, a
// repair or a gc. In every format, a delta there leans on a self-contained copy of its base.

var errNoBase = errors.New("its self-contained form is missing")

// A rank orders copies, the best first. Shunned packs follow withdrawn, the latest to fail last.
type rank int64

const (
	inUse rank = iota
	withdrawn
	baseless rank = math.MaxInt64
)

// Choice is the best way to decode an object.
type Choice struct {
	// Base is zero unless Own is a delta.
	Own, Base pack.Location
	rank      rank
}

// IsOffered reports whether a push may count on the object.
func (c Choice) IsOffered() bool { return !c.Own.IsZero() && c.rank == inUse }

func (m *Mirror) rankOf(held tables.RemoteCopy) rank {
	if failure, isShunned := m.shunned.Load(held.Pack); isShunned {
		return withdrawn + failure.(rank)
	}
	if held.Withdrawn {
		return withdrawn
	}
	return inUse
}

// Choose returns the zero Choice if the remote lacks key.
func (m *Mirror) Choose(key object.Key) (best Choice, err error) {
	copies, err := m.Tables.RemoteCopies(key)
	if err != nil {
		return best, err
	}
	for _, held := range copies {
		choice := Choice{Own: held.Location, rank: m.rankOf(held)}
		if held.IsDelta() {
			base, err := m.ChooseBase(object.ChunkKey(held.Base))
			if err != nil {
				return best, err
			}
			choice.Base, choice.rank = base.Own, max(choice.rank, base.rank)
			if base.Own.IsZero() {
				choice.rank = baseless // a store may still have the base
			}
		}
		if best.Own.IsZero() || choice.rank < best.rank || choice.rank == best.rank && !held.IsDelta() && best.Own.IsDelta() {
			best = choice
		}
	}
	return best, nil
}

// ChooseBase is Choose among the self-contained copies.
func (m *Mirror) ChooseBase(key object.Key) (best Choice, err error) {
	copies, err := m.Tables.RemoteCopies(key)
	for _, held := range copies {
		if rank := m.rankOf(held); !held.IsDelta() && (best.Own.IsZero() || rank < best.rank) {
			best = Choice{Own: held.Location, rank: rank}
		}
	}
	return best, err
}

// Locate is a blobs.Locator of the best copies.
func (m *Mirror) Locate(key object.Key) (blobs.Place, error) {
	best, err := m.Choose(key)
	if err == nil && best.Own.IsZero() {
		err = blobs.Damaged(key, blobs.ErrAbsent)
	}
	return blobs.PlaceOf(best.Own), err
}

// LocateBase is a blobs.Locator of the best self-contained copies.
func (m *Mirror) LocateBase(key object.Key) (blobs.Place, error) {
	best, err := m.ChooseBase(key)
	if err == nil && best.Own.IsZero() {
		err = blobs.Damaged(key, errNoBase)
	}
	return blobs.PlaceOf(best.Own), err
}
