package admin

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// inventory lists a remote's packs, and where in them its live objects lie.
type inventory struct {
	index tables.Reader
	packs map[pack.Name]*packInfo

	// live has the objects of the newest trees first.
	live []object.Key
	// copies has an element for each live object: its copies in packs that are whole, the best pack first.
	copies map[object.Key][]pack.Location
}

type packInfo struct {
	tables.RemotePack
	// stored is zero for a pack of which only the table is left.
	stored  state.Stored
	objects int
	hasDead bool
}

func (p *packInfo) isWhole() bool { return p.Size > 0 && p.stored.Size >= p.Size }

// takeInventory lists packs after the sync, since a push writes a pack before its table.
func takeInventory(ctx context.Context, idx *state.Index, live []object.Key) (*inventory, error) {
	s := &inventory{index: idx.Tables, packs: map[pack.Name]*packInfo{}, live: live}
	listed, err := idx.ListAll(ctx, wire.Packs)
	if err != nil {
		return nil, err
	}
	for path, stored := range listed {
		if name, isPack := wire.PackAt(path); isPack {
			s.packs[name] = &packInfo{stored: stored}
		}
	}
	if err := s.findCopies(); err != nil {
		return nil, err
	}
	for name, p := range s.packs {
		if p.RemotePack, err = idx.Tables.RemotePack(name); err != nil {
			return nil, err
		}
	}
	for key, copies := range s.copies {
		s.copies[key] = s.rank(copies)
	}
	return s, nil
}

func (s *inventory) findCopies() error {
	s.copies = make(map[object.Key][]pack.Location, len(s.live))
	for _, key := range s.live {
		s.copies[key] = nil
	}
	for entry, err := range s.index.AllRemoteCopies() {
		if err != nil {
			return err
		}
		home := s.packs[entry.Location.Pack]
		if home == nil {
			home = new(packInfo)
			s.packs[entry.Location.Pack] = home
		}
		home.objects++
		if s.isLive(entry.Key) {
			s.copies[entry.Key] = append(s.copies[entry.Key], entry.Location)
		} else {
			home.hasDead = true
		}
	}
	return nil
}

func (s *inventory) isLive(key object.Key) bool {
	_, live := s.copies[key]
	return live
}

func (s *inventory) isWithdrawn(at pack.Location) bool { return s.packs[at.Pack].Withdrawn != 0 }

// rank drops the copies that cannot be read, and puts those first whose packs
// can stay. Names break a tie, so that two gcs at once keep the same copies.
func (s *inventory) rank(copies []pack.Location) []pack.Location {
	copies = slices.DeleteFunc(copies, func(at pack.Location) bool { return s.packs[at.Pack] == nil || !s.packs[at.Pack].isWhole() })
	cost := func(at pack.Location) int {
		switch {
		case s.isWithdrawn(at):
			return 2
		case s.packs[at.Pack].hasDead:
			return 1
		}
		return 0
	}
	slices.SortFunc(copies, func(a, b pack.Location) int {
		return cmp.Or(cmp.Compare(cost(a), cost(b)), bytes.Compare(a.Pack[:], b.Pack[:]))
	})
	return copies
}

// copiesOf returns the copies of an object, live or dead, that are shallower than depth, the best pack first.
func (s *inventory) copiesOf(key object.Key, depth uint8) ([]pack.Location, error) {
	copies, isLive := s.copies[key]
	if !isLive {
		held, err := s.index.RemoteCopies(key)
		if err != nil {
			return nil, err
		}
		for _, at := range held {
			copies = append(copies, at.Location)
		}
		copies = s.rank(copies)
	}
	return slices.DeleteFunc(slices.Clone(copies), func(at pack.Location) bool { return at.Depth >= depth }), nil
}

// optionsFor is copiesOf, but only those that can be decoded. It turns to
// withdrawn packs, which may be damaged, only if it must, and says whether it has.
func (s *inventory) optionsFor(key object.Key, depth uint8) (options []pack.Location, areOffered bool, err error) {
	copies, err := s.copiesOf(key, depth)
	if err != nil {
		return nil, false, err
	}
	var offered, others []pack.Location
	for _, at := range copies {
		isOffered, hasBases := !s.isWithdrawn(at), true
		for _, base := range chunks.BasesOf(at.Delta) {
			below, areOffered, err := s.optionsFor(base, at.Depth)
			if err != nil {
				return nil, false, err
			}
			isOffered, hasBases = isOffered && areOffered, hasBases && len(below) > 0
		}
		if isOffered {
			offered = append(offered, at)
		} else if hasBases {
			others = append(others, at)
		}
	}
	if len(offered) > 0 {
		return offered, true, nil
	}
	return others, false, nil
}

// isOrphan reports whether a copy depends on a dead base.
func (s *inventory) isOrphan(at pack.Location) bool {
	return slices.ContainsFunc(chunks.BasesOf(at.Delta), func(base object.Key) bool { return !s.isLive(base) })
}

// packsBehind returns the packs of copies, and those of their bases.
func (s *inventory) packsBehind(copies []pack.Location) (packs []pack.Name, err error) {
	for _, at := range copies {
		packs = append(packs, at.Pack)
		for _, base := range chunks.BasesOf(at.Delta) {
			below, err := s.copiesOf(base, at.Depth)
			if err != nil {
				return nil, err
			}
			more, err := s.packsBehind(below)
			if err != nil {
				return nil, err
			}
			packs = append(packs, more...)
		}
	}
	return packs, nil
}

// isInFlight reports whether a push that is still running may have written a pack.
func (p *packInfo) isInFlight(cutoff time.Time) bool {
	return !p.Claimed && p.Withdrawn == 0 && p.stored.Modified.After(cutoff)
}
