package upkeep

import (
	"slices"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
)

// plan says which one copy of each live object a gc keeps.
type plan struct {
	*stock
	kept map[object.Key]pack.Location
	// newBases has the chunks that hang on a dead base, each with its next base, or zero for none.
	newBases map[object.Key]object.ID
	// lost has the objects of which no copy can be decoded.
	lost map[object.Key]error
	// isBase has the chunks that kept deltas lean on.
	isBase map[object.Key]bool
}

func makePlan(s *stock) (*plan, error) {
	p := &plan{
		stock: s, kept: make(map[object.Key]pack.Location, len(s.live)),
		newBases: map[object.Key]object.ID{}, lost: map[object.Key]error{}, isBase: map[object.Key]bool{},
	}
	// What is only a delta goes first, since it decides what else must be self-contained.
	var both []object.Key
	for _, key := range s.live {
		options, err := s.optionsFor(key)
		switch {
		case err != nil:
			return nil, err
		case len(options) == 0:
			p.lost[key] = blobs.Damaged(key, blobs.ErrAbsent)
		case !slices.ContainsFunc(options, isSelfContained):
			p.keep(key, options[max(0, slices.IndexFunc(options, p.hasLiveBase))])
		case slices.ContainsFunc(options, p.hasLiveBase):
			both = append(both, key)
			fallthrough
		default:
			p.keep(key, options[slices.IndexFunc(options, isSelfContained)])
		}
	}
	for _, key := range both {
		if err := p.preferDelta(key); err != nil {
			return nil, err
		}
	}
	for key := range p.isBase {
		if p.kept[key].IsDelta() {
			p.kept[key] = s.copies[key][slices.IndexFunc(s.copies[key], isSelfContained)]
		}
	}
	p.findNewBases()
	return p, nil
}

func isSelfContained(at pack.Location) bool { return !at.IsDelta() }

func (s *stock) hasLiveBase(at pack.Location) bool {
	return at.IsDelta() && s.isLive(object.ChunkKey(at.Base))
}

// optionsFor returns the copies of key that can be decoded. It turns to withdrawn
// packs, which may be damaged, only if it must.
func (s *stock) optionsFor(key object.Key) ([]pack.Location, error) {
	var offered, others []pack.Location
	for _, at := range s.copies[key] {
		isOffered := !s.isWithdrawn(at)
		if at.IsDelta() {
			bases, err := s.basesOf(at.Base)
			if err != nil {
				return nil, err
			}
			if len(bases) == 0 {
				continue
			}
			isOffered = isOffered && !s.isWithdrawn(bases[0])
		}
		if isOffered {
			offered = append(offered, at)
		} else {
			others = append(others, at)
		}
	}
	if len(offered) > 0 {
		return offered, nil
	}
	return others, nil
}

func (p *plan) keep(key object.Key, at pack.Location) {
	p.kept[key] = at
	if p.hasLiveBase(at) {
		p.isBase[object.ChunkKey(at.Base)] = true
	}
}

// preferDelta keeps the smaller form of a chunk that has both, unless that would make a chain.
func (p *plan) preferDelta(key object.Key) error {
	options, err := p.optionsFor(key)
	for _, at := range options {
		if !p.isBase[key] && p.hasLiveBase(at) && !p.kept[object.ChunkKey(at.Base)].IsDelta() {
			p.keep(key, at)
			break
		}
	}
	return err
}

// findNewBases gives each dead base an heir among its deltas, which becomes
// self-contained. That is the newest, as it is likely to be removed last.
func (p *plan) findNewBases() {
	heirs := map[object.ID]object.ID{}
	for _, key := range p.live {
		for _, at := range p.copies[key] {
			if at.IsDelta() && !p.hasLiveBase(at) && !p.kept[key].IsDelta() && p.lost[key] == nil { // an earlier gc has chosen it
				heirs[at.Base] = key.ID
			}
		}
	}
	for _, key := range p.live {
		at := p.kept[key]
		if !at.IsDelta() || p.hasLiveBase(at) {
			continue
		}
		heir, known := heirs[at.Base]
		if !known {
			heirs[at.Base] = key.ID
		}
		p.newBases[key] = heir
	}
}

// staying counts, for each pack, the objects that can stay there as they are.
func (p *plan) staying() map[pack.Name]int {
	counts := map[pack.Name]int{}
	for key, at := range p.kept {
		if _, changes := p.newBases[key]; !changes {
			counts[at.Pack]++
		}
	}
	return counts
}

// neededPacks returns every pack that could help to decode an object which is
// not safe in packs that are in use. Another gc may count on any of them.
func (p *plan) neededPacks() (map[pack.Name]bool, error) {
	needed := map[pack.Name]bool{}
	for key, kept := range p.kept {
		_, changes := p.newBases[key]
		if !changes && !p.isWithdrawn(kept) && (!kept.IsDelta() || !p.isWithdrawn(p.kept[object.ChunkKey(kept.Base)])) {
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

// packsBehind returns the packs of copies, and those of their bases.
func (s *stock) packsBehind(copies []pack.Location) (packs []pack.Name, err error) {
	for _, at := range copies {
		packs = append(packs, at.Pack)
		if !at.IsDelta() {
			continue
		}
		bases, err := s.basesOf(at.Base)
		if err != nil {
			return nil, err
		}
		for _, base := range bases {
			packs = append(packs, base.Pack)
		}
	}
	return packs, nil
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
