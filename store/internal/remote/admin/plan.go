package admin

import (
	"cmp"
	"slices"

	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// plan says which one copy of each live object a gc keeps.
type plan struct {
	*inventory
	kept map[object.Key]pack.Location
	// lost has the objects of which no copy can be decoded.
	lost map[object.Key]error
	// limits has, for each base, the depth of the shallowest delta that is kept on it.
	limits map[object.Key]uint8
}

func makePlan(s *inventory) (*plan, error) {
	p := &plan{s, make(map[object.Key]pack.Location, len(s.live)), map[object.Key]error{}, map[object.Key]uint8{}}
	for _, key := range s.live {
		if err := p.keepBelow(key, state.AnyDepth); err != nil {
			return nil, err
		}
	}
	for _, key := range s.live {
		if err := p.preferDelta(key); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// keepBelow makes sure that the kept copy of key is shallower than depth. It takes
// the shallowest of those that need no new encoding, as that suits every delta on it.
func (p *plan) keepBelow(key object.Key, depth uint8) error {
	if at, isKept := p.kept[key]; isKept && at.Depth < depth {
		return nil
	}
	options, _, err := p.optionsFor(key, depth)
	if err != nil {
		return err
	}
	if len(options) == 0 {
		p.lost[key] = chunks.Damaged(key, chunks.ErrAbsent)
		return nil
	}
	if lasting := slices.DeleteFunc(slices.Clone(options), p.isOrphan); len(lasting) > 0 {
		options = lasting
	}
	return p.keep(key, slices.MinFunc(options, func(a, b pack.Location) int { return cmp.Compare(a.Depth, b.Depth) }))
}

func (p *plan) keep(key object.Key, at pack.Location) error {
	p.kept[key] = at
	if p.isOrphan(at) {
		return nil
	}
	for _, base := range chunks.BasesOf(at.Delta) {
		p.limits[base] = min(p.limitOf(base), at.Depth)
		if err := p.keepBelow(base, at.Depth); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) limitOf(key object.Key) uint8 { return cmp.Or(p.limits[key], state.AnyDepth) }

// preferDelta keeps a deeper and smaller form of a chunk, if it has one that fits among the copies that are kept.
func (p *plan) preferDelta(key object.Key) error {
	if len(p.copies[key]) < 2 {
		return nil
	}
	options, _, err := p.optionsFor(key, p.limitOf(key))
	for _, at := range options {
		isTooDeep := func(base object.Key) bool { return base == key || p.kept[base].Depth >= at.Depth }
		isBetter := at.Depth > p.kept[key].Depth && at.Length < p.kept[key].Length
		if isBetter && !p.isOrphan(at) && !slices.ContainsFunc(chunks.BasesOf(at.Delta), isTooDeep) {
			return p.keep(key, at)
		}
	}
	return err
}

// clusters returns the kept copies that depend on dead bases. The newest
// come first, and so stand alone, as they are likely to be removed last.
func (p *plan) clusters() ([]rebase.Cluster, error) {
	var orphans []pack.Entry
	heirs := map[object.ID]object.ID{}
	for _, key := range p.live {
		kept, isKept := p.kept[key]
		if p.isOrphan(kept) {
			orphans = append(orphans, pack.NewEntry(key, kept))
			continue
		}
		for _, at := range p.copies[key] {
			if isKept && !kept.IsDelta() && !at.IsDerived() && p.isOrphan(at) { // an earlier gc has chosen it
				heirs[at.Base] = key.ID
			}
		}
	}
	return rebase.Group(orphans, func(key object.Key) (rebase.Base, error) {
		if _, isKept := p.kept[key]; isKept {
			return rebase.Base{}, nil
		}
		options, _, err := p.optionsFor(key, state.AnyDepth)
		base := rebase.Base{IsDead: true, Heir: heirs[key.ID]}
		if len(options) > 0 {
			base.Delta = options[0].Delta
		}
		return base, err
	})
}

// isSafe reports whether the kept copy of key can be decoded from packs that are in use.
func (p *plan) isSafe(key object.Key) bool {
	at, isKept := p.kept[key]
	isAtRisk := func(base object.Key) bool { return !p.isSafe(base) }
	return isKept && !p.isWithdrawn(at) && !p.isOrphan(at) && !slices.ContainsFunc(chunks.BasesOf(at.Delta), isAtRisk)
}

// staying counts, for each pack, the objects that can stay there as they are.
func (p *plan) staying() map[pack.Name]int {
	counts := map[pack.Name]int{}
	for _, at := range p.kept {
		if !p.isOrphan(at) {
			counts[at.Pack]++
		}
	}
	return counts
}

// neededPacks returns every pack that could help to decode an object which is
// not safe in packs that are in use. Another gc may count on any of them.
func (p *plan) neededPacks() (map[pack.Name]bool, error) {
	needed := map[pack.Name]bool{}
	for key := range p.kept {
		if p.isSafe(key) {
			continue
		}
		packs, err := p.packsBehind(p.copies[key])
		if err != nil {
			return nil, err
		}
		for _, name := range packs {
			needed[name] = true
		}
	}
	return needed, nil
}

// survivors returns the kept copies of the objects that lose another copy with the given packs.
func (p *plan) survivors(going map[pack.Name]bool) (entries []pack.Entry, err error) {
	for key, kept := range p.kept {
		others := slices.DeleteFunc(slices.Clone(p.copies[key]), func(at pack.Location) bool { return at == kept })
		packs, err := p.packsBehind(others)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(packs, func(name pack.Name) bool { return going[name] }) {
			entries = append(entries, pack.NewEntry(key, kept))
		}
	}
	return entries, nil
}
