package replica

import (
	"cmp"
	"slices"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/codec"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/tables"
)

// maxRelatives is how many of a base's deltas are looked for at the remote.
const maxRelatives = 16

// parcel is an object to be sent.
type parcel struct {
	key object.Key
	// base is what it should lean on at the remote, if anything.
	base object.ID
	// asStored is set if the store's own copy does just that.
	asStored   bool
	storedSize int64
}

// family is the chunks of one size and type whose chains in the store end at one chunk, or at one cast of it.
type family struct {
	origin pack.Delta
	size   int64
}

// familyOf also returns the first chunk of the chain that has the type of the last.
func familyOf(chain []pack.Entry, size int64) (_ family, root object.Key) {
	i := len(chain) - 1
	for chain[i].IsDelta() && chain[i].Cast == codec.NoCast {
		i--
	}
	if first := chain[i]; first.IsDelta() {
		return family{first.Delta, size}, first.Key
	}
	return family{pack.Delta{Base: chain[i].Key.ID}, size}, chain[i].Key
}

// cargo decides how the objects that a remote lacks will travel.
//
// Nothing goes along only because it is a base here. At a remote a delta has
// one base, of its own size, that is no delta there. So one chunk of each
// family is self-contained, and the others lean on that.
type cargo struct {
	ours tables.Reader
	// canLeanOn reports whether the remote offers a self-contained copy.
	canLeanOn func(object.Key) (bool, error)

	// lacking is in the order of files. sizes has the raw size of each chunk until it is loaded.
	lacking []object.Key
	sizes   map[object.Key]int64
	heads   map[family]object.ID

	// Chunks and the rest go in packs of their own, so that few requests fetch a model's outline.
	chunks, outlines []parcel
	bytes            int64
}

func newCargo(ours tables.Reader, canLeanOn func(object.Key) (bool, error)) *cargo {
	return &cargo{ours: ours, canLeanOn: canLeanOn, sizes: map[object.Key]int64{}, heads: map[family]object.ID{}}
}

func (c *cargo) has(key object.Key) bool {
	_, listed := c.sizes[key]
	return listed
}

func (c *cargo) add(key object.Key, size int64) {
	c.lacking = append(c.lacking, key)
	c.sizes[key] = size
}

// loadAll makes a parcel of all that has been added, a base before its deltas.
func (c *cargo) loadAll() error {
	for _, key := range c.lacking {
		if err := c.load(key); err != nil {
			return err
		}
	}
	// Layouts go last, since gc keeps a tree from the moment that its layout is there.
	slices.SortStableFunc(c.outlines, func(a, b parcel) int { return cmp.Compare(a.key.Kind, b.key.Kind) })
	return nil
}

func (c *cargo) load(key object.Key) error {
	size, waiting := c.sizes[key]
	if !waiting {
		return nil
	}
	delete(c.sizes, key)
	chain, err := blobs.LocatorOf(c.ours).Chain(key)
	if err != nil {
		return err
	}
	stored := chain[len(chain)-1].Location
	c.bytes += stored.Length
	if key.Kind != object.KindChunk {
		c.outlines = append(c.outlines, parcel{key: key, asStored: true, storedSize: stored.Length})
		return nil
	}
	kin, root := familyOf(chain, size)
	if err := c.load(root); err != nil {
		return err
	}
	base, known := c.heads[kin]
	if !known {
		if base, err = c.headAtRemote(root); err != nil {
			return err
		}
		c.heads[kin] = base
	}
	if base.IsZero() {
		c.heads[kin] = key.ID
	}
	c.chunks = append(c.chunks, parcel{key, base, isPortable(stored) && stored.Base == base, stored.Length})
	return nil
}

// isPortable reports whether a stored copy has a form that a remote can hold.
func isPortable(stored pack.Location) bool {
	return stored.IsFormat1()
}

// headAtRemote returns root, or else one of its deltas here, if the remote has that self-contained.
func (c *cargo) headAtRemote(root object.Key) (object.ID, error) {
	candidates := []object.Key{root}
	for id, err := range c.ours.Parents(root.ID, object.KindChunk) {
		if err != nil {
			return object.ID{}, err
		}
		if candidates = append(candidates, object.ChunkKey(id)); len(candidates) > maxRelatives {
			break
		}
	}
	stored, err := c.ours.Locate(candidates...)
	if err != nil {
		return object.ID{}, err
	}
	for i, key := range candidates {
		if stored[i].IsZero() || key != root && stored[i].Cast != codec.NoCast {
			continue
		}
		if there, err := c.canLeanOn(key); there || err != nil {
			return key.ID, err
		}
	}
	return object.ID{}, nil
}
