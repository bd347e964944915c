package usage

import (
	"maps"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// deltasOnBase describes the deltas on one base.
type deltasOnBase struct {
	count, stored uint32
	// wider is set if one of them has wider elements than the base, and narrower if narrower.
	wider, narrower bool
}

// sums adds up the objects, which the result does not keep.
type sums struct {
	*meter
	groups       map[[2]setID]*group
	dependencies map[[2]setID]dependency
	// bases is by their numbers.
	bases map[int32]deltasOnBase
}

func (m *meter) sumObjects() {
	c, s := m.result, sums{m, map[[2]setID]*group{}, map[[2]setID]dependency{}, map[int32]deltasOnBase{}}
	for number, known := range m.objects {
		if c.Unique += int64(known.size); known.needers != noHolders { // or it is dead, or lost
			s.add(known, m.list.At(number))
		}
	}
	for number, deltas := range s.bases {
		if base := *m.object(int(number)); base.size > 0 && base.needers != noHolders && base.users != base.needers {
			s.groupOf(base).gain += gainWithout(m.list.At(int(number)), int64(base.size), deltas)
		}
	}
	for _, g := range s.groups {
		c.groups = append(c.groups, *g)
	}
	c.dependencies = slices.Collect(maps.Values(s.dependencies))
	c.Saved.Dedup = c.Logical - c.Unique
	c.Saved.Coding = c.Unique - c.Stored - c.Saved.Deltas
	if len(c.Damage) > 0 {
		c.Saved = Saved{}
	}
}

func (s sums) groupOf(known metered) *group {
	key := [2]setID{known.needers, known.users}
	g := s.groups[key]
	if g == nil {
		g = &group{needers: known.needers, users: known.users}
		s.groups[key] = g
	}
	return g
}

func (s sums) add(known metered, at pack.Location) {
	stored, size, g := storedAt(at), int64(known.size), s.groupOf(known)
	s.result.Stored += stored
	g.stored += stored
	if known.inTensor {
		g.tensors += size
	}
	if at.IsDelta() || known.users == noHolders {
		s.result.Saved.Deltas += size - stored
	}
	for i, key := range chunks.BasesOf(at.Delta) {
		base := s.list.Number(key)
		deltas := s.bases[int32(base)]
		deltas.count++
		deltas.stored += uint32(stored)
		deltas.wider = deltas.wider || at.Derivation.Widens()
		deltas.narrower = deltas.narrower || at.Derivation.Narrows()
		s.bases[int32(base)] = deltas
		if i == 0 {
			pair := [2]setID{known.users, s.object(base).users}
			s.dependencies[pair] = dependency{pair[0], pair[1], s.dependencies[pair].size + size}
		}
	}
}

// storedAt is the room that an object takes, with its header.
func storedAt(at pack.Location) int64 { return pack.NewEntry(object.Key{}, at).Size() }

// gainWithout estimates what gc frees by taking the deltas off a base that no file needs.
func gainWithout(base pack.Location, size int64, deltas deltasOnBase) int64 {
	stored := storedAt(base)
	switch {
	case deltas.wider: // they hold all that the base does
		return 0
	case deltas.narrower && stored > size/2 && deltas.count == 1: // the low half of each f32 is noise
		return size / 2
	case deltas.narrower:
		return 0
	}
	// One delta takes the place of the base. The others depend on that, which costs about half a bit in sixteen more.
	delta := int64(deltas.stored / max(deltas.count, 1))
	further := int64(deltas.count) - 1
	if base.IsDelta() {
		further++
	}
	return max(0, min(stored, delta)-further*min(delta, size/32))
}
