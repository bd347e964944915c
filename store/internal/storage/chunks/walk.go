package chunks

import (
	"errors"
	"slices"

	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// Walk finds everything that layouts and spans refer to, the bases of deltas
// included. It reads no chunk, but does check that each lies in a pack that exists.
type Walk struct {
	// OnObject, if set, is called once for each object.
	OnObject func(pack.Entry)
	// OnLayout, if set, is called for each layout, before all that is under it.
	OnLayout func(*object.Layout)
	// OnChunk, if set, is called for each chunk of a span, right after OnObject for that span.
	OnChunk func(chunk object.Piece)
	// OnUnreadable, if set, is called for each layout or span that fails to load.
	OnUnreadable func(object.Key)
	// Err, if set, is asked before each layout, and ends the visit with an error.
	Err func() error
	// Locate finds objects. It is that of the index, unless the caller has a faster one.
	Locate func(...object.Key) ([]pack.Location, error)

	disk  *disk.Disk
	index tables.Reader
	files *disk.OpenFiles
	spans spanRun

	packs      map[pack.Name]*markedPack
	onlyBases  map[object.Key]uint32 // to their sizes
	overstated map[object.Key]uint8
	// whole has what layouts keep, once it is found. That spares lookups, as a folder's next page keeps nearly the same.
	whole map[object.Key]bool
	// damage is the first that the current Visit has met.
	damage error
	// broken has the layouts under which the current Visit has met damage, as many others may keep them.
	broken map[object.Key]error
}

// lookupsTogether bounds the memory of a walk's lookups. The more they are, the more pages of the index they share.
const lookupsTogether = 1 << 15

// NewWalk returns a walk that has found nothing yet.
func NewWalk(d *disk.Disk, index tables.Reader) *Walk {
	return &Walk{
		Locate: index.Locate, disk: d, index: index, files: d.OpenFiles(),
		packs: map[pack.Name]*markedPack{}, onlyBases: map[object.Key]uint32{}, overstated: map[object.Key]uint8{},
		whole: map[object.Key]bool{},
	}
}

// Visit adds keys and all under them. If anything is missing it adds the rest, and fails with ErrDamaged.
func (w *Walk) Visit(keys ...object.Key) error {
	defer w.files.Close()
	defer w.spans.drop()
	w.damage, w.broken = nil, map[object.Key]error{}
	if err := w.visitAll(keys); err != nil {
		return err
	}
	return w.damage
}

// tolerate returns err unless it is damage.
func (w *Walk) tolerate(err error) error {
	if !errors.Is(err, ErrDamaged) {
		return err
	}
	if w.damage == nil {
		w.damage = err
	}
	return nil
}

func (w *Walk) visitAll(keys []object.Key) error {
	for some := range slices.Chunk(keys, lookupsTogether) {
		if _, err := w.visit(some, false); err != nil {
			return err
		}
	}
	return nil
}

// visit returns where the objects lie.
func (w *Walk) visit(keys []object.Key, asBases bool) ([]pack.Location, error) {
	locations, err := w.Locate(keys...)
	if err != nil {
		return nil, err
	}
	var chunks []object.Key
	var deltas []pack.Entry
	for i, key := range keys {
		entry := pack.NewEntry(key, locations[i])
		isNew, err := w.note(entry, asBases)
		switch {
		case !isNew:
		case key.Kind == object.KindLayout:
			err = w.visitLayout(entry)
		case key.Kind == object.KindSpan:
			chunks = slices.Grow(chunks, len(keys)-i) // each span has a chunk
			chunks, err = w.appendChunks(chunks, entry, locations[i+1:])
		case entry.IsDelta():
			deltas = append(deltas, entry)
		}
		if err = w.tolerate(err); err == nil && len(chunks) >= lookupsTogether {
			chunks, err = chunks[:0], w.visitAll(chunks)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := w.visitAll(chunks); err != nil {
		return nil, err
	}
	return locations, w.visitBases(deltas)
}

// note marks an object, and reports whether what it refers to is still to be visited.
func (w *Walk) note(entry pack.Entry, asBase bool) (isNew bool, err error) {
	home, err := w.homeOf(entry.Key, entry.Location)
	if err != nil {
		return false, err
	}
	offset := uint32(entry.Location.Offset)
	if m, found := home.marks[offset]; found {
		if !asBase {
			delete(w.onlyBases, entry.Key)
		}
		return m.partial, nil
	}
	home.marks[offset] = mark{height: entry.Depth}
	home.found += entry.Size()
	if asBase {
		w.onlyBases[entry.Key] = uint32(entry.Size())
	}
	if w.OnObject != nil {
		w.OnObject(entry)
	}
	return true, nil
}

// visitLayout returns the damage under the layout.
func (w *Walk) visitLayout(entry pack.Entry) error {
	if damage := w.broken[entry.Key]; damage != nil {
		return damage
	}
	elsewhere := w.damage
	w.damage = nil
	err := w.visitChildren(entry)
	if err == nil {
		err = w.damage
	}
	w.damage = elsewhere
	w.setMark(entry.Location, mark{partial: err != nil})
	if err != nil {
		w.broken[entry.Key] = err
	}
	return err
}

func (w *Walk) visitChildren(entry pack.Entry) error {
	if w.Err != nil {
		if err := w.Err(); err != nil {
			return err
		}
	}
	layout, err := w.loaderOf(entry).Layout(entry.Key.ID)
	if err != nil {
		return w.noteUnreadable(entry, err)
	}
	if w.OnLayout != nil {
		w.OnLayout(layout)
	}
	children := slices.DeleteFunc(layout.Children(), func(key object.Key) bool { return w.whole[key] })
	if err := w.visitAll(children); err != nil || w.damage != nil {
		return err
	}
	for _, key := range layout.Keeps {
		w.whole[key] = true
	}
	return nil
}

func (w *Walk) appendChunks(keys []object.Key, entry pack.Entry, next []pack.Location) ([]object.Key, error) {
	span, err := w.loadSpan(entry, next)
	w.setMark(entry.Location, mark{partial: err != nil})
	for _, chunk := range span {
		if w.OnChunk != nil {
			w.OnChunk(chunk)
		}
		keys = append(keys, object.ChunkKey(chunk.ID))
	}
	return keys, w.noteUnreadable(entry, err)
}

func (w *Walk) noteUnreadable(entry pack.Entry, err error) error {
	if err != nil && w.OnUnreadable != nil {
		w.OnUnreadable(entry.Key)
	}
	return err
}

// visitBases also works out how deep each delta's chain really is.
func (w *Walk) visitBases(deltas []pack.Entry) error {
	if len(deltas) == 0 {
		return nil
	}
	var bases []object.Key
	for _, entry := range deltas {
		bases = append(bases, BasesOf(entry.Delta)...)
	}
	locations, err := w.visit(bases, true)
	if err != nil {
		return err
	}
	for _, entry := range deltas {
		var height uint8
		for range BasesOf(entry.Delta) {
			base, found := w.markAt(locations[0])
			if found && (base.below == 0 || entry.Depth < base.below) {
				base.below = entry.Depth
				w.setMark(locations[0], base)
			}
			height, locations = max(height, base.height+1), locations[1:]
		}
		if height < entry.Depth {
			m, _ := w.markAt(entry.Location)
			m.height = height
			w.setMark(entry.Location, m)
			w.overstated[entry.Key] = height
		}
	}
	return nil
}

func (w *Walk) loaderOf(entry pack.Entry) Loader {
	return Reader{Disk: w.disk, Files: w.files, Locate: LocatorOf(w.index).Preferring(entry)}.Load
}
