// Package rebase re-encodes deltas whose bases must go, because no file needs
// them any more or a remote does not get them.
//
// A new copy is never deeper than the one that it replaces, so whatever depends on
// that goes on working, and the work may stop after any chunk.
package rebase

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"iter"
	"slices"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// maxSiblings bounds the search for a twin.
const maxSiblings = 32

// Cluster is a set of dead bases that can only be freed together, and the deltas that depend on them.
type Cluster struct {
	// Dead are chunks that no file needs, by their IDs.
	Dead map[object.ID]pack.Entry
	// Orphans are the chunks of files that depend on one of those.
	Orphans []pack.Entry
	// twins maps a dead chunk that is derived from live ones to a live one that is derived in the same way.
	twins map[object.ID]object.ID
	// heirs maps a dead base to a live chunk of its type that has taken its place before.
	heirs map[object.ID]object.ID
}

// Clusters yields the clusters of a finished walk, in about the order in which they lie in packs.
func Clusters(index tables.Reader, live *chunks.Walk) iter.Seq2[Cluster, error] {
	return func(yield func(Cluster, error) bool) {
		dead := live.OnlyBases()
		if err := sortByPlace(index, dead); err != nil {
			yield(Cluster{}, err)
			return
		}
		f := finder{index, live, map[object.Key]bool{}}
		for _, key := range dead {
			if f.seen[key] {
				continue
			}
			if cluster, err := f.clusterOf(key); !yield(cluster, err) || err != nil {
				return
			}
		}
	}
}

// sortByPlace is InPackOrder for more keys than there is memory for entries.
func sortByPlace(index tables.Reader, keys []object.Key) error {
	type placed struct {
		key          object.Key
		pack, offset uint32
	}
	all := make([]placed, 0, len(keys))
	for some := range slices.Chunk(keys, 1<<15) {
		locations, err := index.Locate(some...)
		if err != nil {
			return err
		}
		for i, at := range locations {
			all = append(all, placed{some[i], binary.BigEndian.Uint32(at.Pack[:]), uint32(at.Offset)})
		}
	}
	slices.SortFunc(all, func(a, b placed) int { return cmp.Or(cmp.Compare(a.pack, b.pack), cmp.Compare(a.offset, b.offset)) })
	for i := range all {
		keys[i] = all[i].key
	}
	return nil
}

// InPackOrder locates objects, and sorts them so that they are read in sequence.
func InPackOrder(index tables.Reader, keys []object.Key) ([]pack.Entry, error) {
	locations, err := index.Locate(keys...)
	if err != nil {
		return nil, err
	}
	entries := make([]pack.Entry, len(keys))
	for i, key := range keys {
		entries[i] = pack.NewEntry(key, locations[i])
	}
	slices.SortFunc(entries, func(a, b pack.Entry) int {
		return cmp.Or(bytes.Compare(a.Location.Pack[:], b.Location.Pack[:]), cmp.Compare(a.Location.Offset, b.Location.Offset))
	})
	return entries, nil
}

type finder struct {
	index tables.Reader
	live  *chunks.Walk
	seen  map[object.Key]bool
}

func (f finder) clusterOf(first object.Key) (Cluster, error) {
	queue, err := InPackOrder(f.index, []object.Key{first})
	if err != nil {
		return Cluster{}, err
	}
	c := Cluster{Dead: map[object.ID]pack.Entry{}, twins: map[object.ID]object.ID{}}
	f.seen[first] = true
	for ; len(queue) > 0; queue = queue[1:] {
		entry := queue[0]
		if f.live.IsOnlyBase(entry.Key) {
			c.Dead[entry.Key.ID] = entry
			if err := f.findTwin(c, entry); err != nil {
				return Cluster{}, err
			}
		} else {
			c.Orphans = append(c.Orphans, entry)
		}
		neighbours, err := f.neighboursOf(entry)
		if err != nil {
			return Cluster{}, err
		}
		for _, next := range neighbours {
			if f.live.HasCopy(next.Location) && !f.seen[next.Key] {
				f.seen[next.Key] = true
				queue = append(queue, next)
			}
		}
	}
	return c, nil
}

func (f finder) findTwin(c Cluster, dead pack.Entry) error {
	if !dead.IsDerived() || slices.ContainsFunc(chunks.BasesOf(dead.Delta), f.live.IsOnlyBase) {
		return nil
	}
	siblings, err := chunks.Dependents(f.index, object.ChunkKey(dead.Base), maxSiblings)
	for _, sibling := range siblings {
		if sibling.Delta == dead.Delta && f.live.HasCopy(sibling.Location) && !f.live.IsOnlyBase(sibling.Key) {
			c.twins[dead.Key.ID] = sibling.Key.ID
		}
	}
	return err
}

// neighboursOf returns a chunk's dead bases and, if it is dead itself, what depends on it.
func (f finder) neighboursOf(entry pack.Entry) ([]pack.Entry, error) {
	deadBases := slices.DeleteFunc(chunks.BasesOf(entry.Delta), func(base object.Key) bool { return !f.live.IsOnlyBase(base) })
	neighbours, err := InPackOrder(f.index, deadBases)
	if err != nil || !f.live.IsOnlyBase(entry.Key) {
		return neighbours, err
	}
	dependents, err := chunks.Dependents(f.index, entry.Key, 0)
	return append(neighbours, dependents...), err
}

// Size returns what the cluster's chunks take in their packs.
func (c Cluster) Size() (size int64) {
	for _, entry := range c.Dead {
		size += entry.Size()
	}
	for _, entry := range c.Orphans {
		size += entry.Size()
	}
	return size
}

// Saving estimates, without reading a chunk, by how much Reencode would lower Size. A dead chunk
// that rests on no other dead one saves little, as an orphan grows to take its place.
func (c Cluster) Saving() int64 {
	var dead, inherited int64
	for _, entry := range c.Dead {
		dead += entry.Size()
		if _, restsOnDead := c.Dead[entry.Base]; !restsOnDead {
			inherited += entry.Size()
		}
	}
	if !slices.ContainsFunc(c.Orphans, func(orphan pack.Entry) bool { return c.turnOf(orphan) != narrowed }) {
		inherited /= 2
	}
	heir := (c.Size() - dead) / int64(max(len(c.Orphans), 1))
	return dead - max(inherited-heir, 0)
}

// ID changes whenever the cluster gains or loses a chunk, or one of its chunks dies.
func (c Cluster) ID() object.ID {
	var members [][]byte
	for id := range c.Dead {
		members = append(members, append([]byte("dead "), id[:]...))
	}
	for _, entry := range c.Orphans {
		members = append(members, append([]byte("live "), entry.Key.ID[:]...))
	}
	slices.SortFunc(members, bytes.Compare)
	return blake3.Sum256(bytes.Join(members, nil))
}

// linksOf returns a chunk's delta, and those of its dead bases as far as they have its type.
func (c Cluster) linksOf(entry pack.Entry) (links []pack.Delta) {
	for d := entry.Delta; d.IsDelta() && len(links) < chunks.MaxDepth; d = c.Dead[d.Base].Delta {
		links = append(links, d)
		if d.IsDerived() {
			break
		}
	}
	return links
}

// leadsOf returns the deltas that may predict a chunk, once their dead bases have stand-ins.
func (c Cluster) leadsOf(entry pack.Entry) []pack.Delta {
	links := c.linksOf(entry)
	last := links[len(links)-1]
	further := c.linksOf(c.Dead[last.Base])
	if !isCast(last) || len(further) == 0 || !isCast(further[len(further)-1]) {
		return links
	}
	// Behind a cast of a cast lies a chunk of this one's width.
	halves := further[len(further)-1].Bases()
	behind := halves[min(int(last.Index), len(halves)-1)]
	return slices.Concat(links, []pack.Delta{{Base: behind}}, c.linksOf(c.Dead[behind]))
}

func isCast(d pack.Delta) bool {
	_, ok := d.Derivation.Cast()
	return ok && d.IsDerived()
}

// The turns of orphans. Each kind can depend on those before it.
const (
	underived = iota
	widened
	converted
	narrowed
	turnCount
)

func (c Cluster) turnOf(entry pack.Entry) int {
	links := c.linksOf(entry)
	switch how := links[len(links)-1].Derivation; {
	case how.IsZero():
		return underived
	case how.Widens():
		return widened
	case !how.Narrows():
		return converted
	}
	return narrowed
}
