package chunks

import (
	"errors"
	"maps"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// Cached reads objects while gc may move them, and remembers where they were.
type Cached struct {
	disk       *disk.Disk
	files      *disk.OpenFiles
	index      tables.Reader
	refresh    func() (tables.State, error)
	locations  *lru.Cache[object.Key, pack.Location]
	stretches  *stretches
	transposed *transposedSources
	// Backup has what the store has evicted.
	Backup Backup
}

// NewCached reads the copies that index names. refresh brings index up to date.
func NewCached(d *disk.Disk, files *disk.OpenFiles, index tables.Reader, refresh func() (tables.State, error), backup Backup) *Cached {
	locations, _ := lru.New[object.Key, pack.Location](16384) // it fails only for a size below 1
	return &Cached{d, files, index, refresh, locations, newStretches(d), newTransposedSources(), backup}
}

// Load is a Loader.
func (c *Cached) Load(key object.Key) (encoding []byte, err error) {
	err = c.read(func(r Reader) error {
		encoding, err = r.Load(key)
		return err
	})
	return encoding, err
}

// ReadFrames is like [Reader.ReadFrames].
func (c *Cached) ReadFrames(dst []byte, chunk object.Piece, first int, once bool) error {
	return c.read(func(r Reader) error { return r.ReadFrames(dst, chunk, first, once) })
}

// read runs attempt, and again with fresh lookups if it fails: gc may have
// moved an object, or an add healed it.
func (c *Cached) read(attempt func(Reader) error) error {
	err := attempt(Reader{
		Disk: c.disk, Files: c.files, Locate: c.locate, Backup: c.Backup, OnUse: c.Backup.NoteUse, stretches: c.stretches, transposed: c.transposed,
	})
	for tried := ^uint64(0); errors.Is(err, ErrDamaged) || errors.Is(err, ErrUnreachable); {
		state, refreshErr := c.refresh()
		afresh := Reader{Disk: c.disk, Locate: c.locateAfresh, Backup: c.Backup}
		switch {
		case refreshErr != nil:
			return errors.Join(err, refreshErr)
		case state.Applied != tried:
		case errors.Is(err, ErrUnreachable) || errors.Is(err, ErrAbsent):
			return err
		default:
			return afresh.cured(err, attempt)
		}
		tried = state.Applied
		c.files.Close()
		err = attempt(afresh)
	}
	return err
}

func (c *Cached) locate(key object.Key) (Place, error) {
	if location, ok := c.locations.Get(key); ok {
		return PlaceOf(location), nil
	}
	at, err := LocatorOf(c.index)(key)
	if err == nil {
		c.locations.Add(key, at.Location)
	}
	return at, err
}

func (c *Cached) locateAfresh(key object.Key) (Place, error) {
	c.locations.Remove(key)
	return c.locate(key)
}

// LocateAhead looks up objects and their bases together. The read that needs one reports any error.
func (c *Cached) LocateAhead(keys []object.Key) {
	for range MaxDepth + 1 {
		keys = slices.DeleteFunc(keys, c.locations.Contains)
		found, _ := c.index.Locate(keys...)
		var bases []object.Key
		for i, location := range found {
			if location.IsZero() {
				continue
			}
			c.locations.Add(keys[i], location)
			bases = append(bases, BasesOf(location.Delta)...)
		}
		keys = bases
	}
}

// ReadTogether says that some small objects, which have been located, will be read soon and only
// once. Where they or their bases lie side by side, one read will get them all, past the page cache.
func (c *Cached) ReadTogether(keys []object.Key) {
	wanted := map[pack.Location]bool{}
	for range MaxDepth + 1 {
		var bases []object.Key
		for _, key := range keys {
			if location, found := c.locations.Peek(key); found && location.Length <= SmallRead {
				wanted[location] = true
				bases = append(bases, BasesOf(location.Delta)...)
			}
		}
		keys = bases
	}
	c.stretches.expect(maps.Keys(wanted))
}

// Locations returns where objects and their bases lie, as far as the index knows. It remembers none of them.
func (c *Cached) Locations(keys []object.Key) (all []pack.Location, err error) {
	for range MaxDepth + 1 {
		found, err := c.index.Locate(keys...)
		if err != nil {
			return nil, err
		}
		found, keys = slices.DeleteFunc(found, pack.Location.IsZero), nil
		for _, location := range found {
			keys = append(keys, BasesOf(location.Delta)...)
		}
		all = append(all, found...)
	}
	return all, nil
}
