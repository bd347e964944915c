package transfer

import (
	"cmp"
	"slices"

	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// asIs is an object that is sent as it is stored.
type asIs struct {
	key object.Key
	// delta has the depth that the object will have at the remote.
	delta pack.Delta
	size  int64
}

// uploadPlan decides how the objects that a remote lacks will travel.
//
// No chunk is sent only because it is a base here. So a delta is sent as it is if the remote
// has its bases or is about to get them. Otherwise it is an orphan, and package rebase re-encodes it.
type uploadPlan struct {
	ours tables.Reader
	made map[object.Key]*object.Layout
	// offered returns the copy at the remote that a push may count on, or zero.
	offered func(object.Key) (pack.Location, error)

	// lacking is in the order of files. Each of them is waiting until it is planned.
	lacking []object.Key
	waiting map[object.Key]bool
	// depths has the greatest depth that a chunk can have at the remote, for those that are sent or are bases there.
	depths map[object.Key]uint8

	// Chunks and the rest go in packs of their own, so that few requests fetch a model's outline: its layout, snapshot and spans.
	chunks, outlines []asIs
	orphans          []pack.Entry
	clusters         []rebase.Cluster
	bytes            int64
}

func newUploadPlan(ours tables.Reader, made map[object.Key]*object.Layout, offered func(object.Key) (pack.Location, error)) *uploadPlan {
	return &uploadPlan{ours: ours, made: made, offered: offered, waiting: map[object.Key]bool{}, depths: map[object.Key]uint8{}}
}

func (c *uploadPlan) has(key object.Key) bool { return c.waiting[key] }

func (c *uploadPlan) add(key object.Key) {
	c.lacking = append(c.lacking, key)
	c.waiting[key] = true
}

// planAll plans all that has been added, a base before its deltas.
func (c *uploadPlan) planAll() (err error) {
	for _, key := range c.lacking {
		if err := c.plan(key); err != nil {
			return err
		}
	}
	// Layouts go last, since gc keeps a tree from the moment that its layout is there.
	slices.SortStableFunc(c.outlines, func(a, b asIs) int { return cmp.Compare(a.key.Kind, b.key.Kind) })
	c.clusters, err = rebase.Group(c.orphans, c.describe)
	return err
}

func (c *uploadPlan) plan(key object.Key) error {
	if !c.waiting[key] {
		return nil
	}
	delete(c.waiting, key)
	if c.made[key] != nil {
		c.outlines = append(c.outlines, asIs{key: key})
		return nil
	}
	stored, err := chunks.LocatorOf(c.ours)(key)
	if err != nil {
		return err
	}
	c.bytes += stored.Length
	if key.Kind != object.KindChunk {
		c.outlines = append(c.outlines, asIs{key, stored.Delta, stored.Length})
		return nil
	}
	if !stored.IsDelta() { // it may still become a delta of one of its own deltas that the remote has
		if heir, err := c.heirOf(key); err != nil {
			return err
		} else if !heir.IsZero() && c.depths[object.ChunkKey(heir)] == 0 {
			stored.Delta = pack.Delta{Base: heir, Depth: 1}
			c.addOrphan(key, stored.Location)
			return nil
		}
	}
	delta := stored.Delta
	delta.Depth = 0
	for _, base := range chunks.BasesOf(delta) {
		isThere, err := c.willBeThere(base)
		if err != nil {
			return err
		}
		if !isThere || c.depths[base] == chunks.MaxDepth {
			c.addOrphan(key, stored.Location)
			return nil
		}
		delta.Depth = max(delta.Depth, c.depths[base]+1)
	}
	c.chunks, c.depths[key] = append(c.chunks, asIs{key, delta, stored.Length}), delta.Depth
	return nil
}

func (c *uploadPlan) addOrphan(key object.Key, at pack.Location) {
	c.orphans, c.depths[key] = append(c.orphans, pack.NewEntry(key, at)), at.Depth
}

// willBeThere reports whether a chunk travels or is at the remote, and if so makes sure of its element in c.depths.
func (c *uploadPlan) willBeThere(key object.Key) (bool, error) {
	if err := c.plan(key); err != nil {
		return false, err
	}
	if _, isKnown := c.depths[key]; isKnown {
		return true, nil
	}
	return c.isThere(key)
}

func (c *uploadPlan) isThere(key object.Key) (bool, error) {
	at, err := c.offered(key)
	if !at.IsZero() {
		c.depths[key] = at.Depth
	}
	return !at.IsZero(), err
}

func (c *uploadPlan) describe(key object.Key) (rebase.Base, error) {
	if isThere, err := c.willBeThere(key); isThere || err != nil {
		return rebase.Base{}, err
	}
	stored, err := chunks.LocatorOf(c.ours)(key)
	if err != nil {
		return rebase.Base{}, err
	}
	heir, err := c.heirOf(key)
	return rebase.Base{IsDead: true, Delta: stored.Delta, Heir: heir}, err
}

// heirOf returns the chunk at the remote that can take the place of base, or zero.
func (c *uploadPlan) heirOf(base object.Key) (object.ID, error) {
	return rebase.Heir(c.ours, base, func(key object.Key) (uint8, bool, error) {
		isThere, err := c.isThere(key)
		return c.depths[key], isThere, err
	})
}
