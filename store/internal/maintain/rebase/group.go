package rebase

import (
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// Base is what Group needs to know of a chunk that others depend on.
type Base struct {
	IsDead bool
	// Of a dead one, Delta is how it is encoded, and Heir any live chunk that has depended on it without a cast.
	Delta pack.Delta
	Heir  object.ID
}

// Group is Clusters for a caller that has found the orphans itself. It keeps their order.
func Group(orphans []pack.Entry, describe func(object.Key) (Base, error)) ([]Cluster, error) {
	g := grouper{describe, map[object.ID]Base{}, map[object.ID]object.ID{}}
	for _, orphan := range orphans {
		if err := g.link(orphan.Key.ID, orphan.Delta); err != nil {
			return nil, err
		}
	}
	var clusters []Cluster
	positions := map[object.ID]int{}
	for _, orphan := range orphans {
		leader := g.leaderOf(orphan.Key.ID)
		if _, isKnown := positions[leader]; !isKnown {
			positions[leader] = len(clusters)
			clusters = append(clusters, Cluster{Dead: map[object.ID]pack.Entry{}, heirs: map[object.ID]object.ID{}})
		}
		c := &clusters[positions[leader]]
		c.Orphans = append(c.Orphans, orphan)
	}
	for id, base := range g.dead {
		c := clusters[positions[g.leaderOf(id)]]
		c.Dead[id] = pack.NewEntry(object.ChunkKey(id), pack.Location{Delta: base.Delta})
		if !base.Heir.IsZero() {
			c.heirs[id] = base.Heir
		}
	}
	return clusters, nil
}

// grouper is a union-find over orphans and their dead bases.
type grouper struct {
	describe func(object.Key) (Base, error)
	dead     map[object.ID]Base
	parents  map[object.ID]object.ID
}

func (g grouper) leaderOf(id object.ID) object.ID {
	parent, hasParent := g.parents[id]
	if !hasParent {
		return id
	}
	g.parents[id] = g.leaderOf(parent)
	return g.parents[id]
}

// link joins a chunk with its dead bases, and those with theirs.
func (g grouper) link(id object.ID, d pack.Delta) error {
	for _, key := range chunks.BasesOf(d) {
		if _, isKnown := g.dead[key.ID]; !isKnown {
			base, err := g.describe(key)
			if err != nil {
				return err
			}
			if !base.IsDead {
				continue
			}
			g.dead[key.ID] = base
			if err := g.link(key.ID, base.Delta); err != nil {
				return err
			}
		}
		if a, b := g.leaderOf(id), g.leaderOf(key.ID); a != b {
			g.parents[a] = b
		}
	}
	return nil
}
