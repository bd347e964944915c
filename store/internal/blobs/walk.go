package blobs

import (
	"fmt"
	"iter"
	"slices"

	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/tables"
)

// Walk finds everything that layouts and spans refer to, the bases of deltas
// included. It reads no chunk, but does check that each lies in a pack that exists.
type Walk struct {
	// OnObject, if set, is called once for each object.
	OnObject func(pack.Entry)
	// OnChunk, if set, is called for each chunk of each span.
	OnChunk func(chunk object.Piece)

	disk   *disk.Disk
	index  tables.Reader
	found  map[object.Key]finding
	packs  []packFile
	packAt map[pack.Name]int32
}

// finding is small, as gc has one for every object.
type finding struct {
	pack int32 // an index into packs
	// depth is what the copy records, and height how deep its chain really is.
	depth, height uint8
	// onlyBase is set for a chunk that no span has listed.
	onlyBase bool
}

type packFile struct {
	name pack.Name
	size int64
	// corrected is set once size counts an end that parity can restore.
	corrected bool
	objects   int
}

// NewWalk returns a walk that has found nothing yet.
func NewWalk(d *disk.Disk, index tables.Reader) *Walk {
	return &Walk{disk: d, index: index, found: map[object.Key]finding{}, packAt: map[pack.Name]int32{}}
}

// Has reports whether the walk has found key.
func (w *Walk) Has(key object.Key) bool {
	_, found := w.found[key]
	return found
}

// Needs reports whether the walk has found anything in a pack.
func (w *Walk) Needs(name pack.Name) bool {
	i, known := w.packAt[name]
	return known && w.packs[i].objects > 0
}

// Objects yields what the walk has found, and in which pack.
func (w *Walk) Objects() iter.Seq2[object.Key, pack.Name] {
	return func(yield func(object.Key, pack.Name) bool) {
		for key, found := range w.found {
			if !yield(key, w.packs[found.pack].name) {
				return
			}
		}
	}
}

// IsOnlyBase reports whether key is a chunk that deltas need, but no file.
func (w *Walk) IsOnlyBase(key object.Key) bool { return w.found[key].onlyBase }

// OnlyBases lists the chunks for which IsOnlyBase holds.
func (w *Walk) OnlyBases() (keys []object.Key) {
	for key, found := range w.found {
		if found.onlyBase {
			keys = append(keys, key)
		}
	}
	return keys
}

// Overstated returns the true depth of each chunk that records a greater one, as its bases have moved up.
func (w *Walk) Overstated() map[object.Key]uint8 {
	depths := map[object.Key]uint8{}
	for key, found := range w.found {
		if found.height < found.depth {
			depths[key] = found.height
		}
	}
	return depths
}

// Forget takes back the finding of key.
func (w *Walk) Forget(key object.Key) {
	if found, ok := w.found[key]; ok {
		w.packs[found.pack].objects--
		delete(w.found, key)
	}
}

// Visit adds key and all under it. It fails with ErrDamaged if anything is missing.
func (w *Walk) Visit(key object.Key) error { return w.visitAll([]object.Key{key}, false) }

func (w *Walk) visitAll(keys []object.Key, asBases bool) error {
	keys = slices.DeleteFunc(keys, func(key object.Key) bool { return w.revisit(key, asBases) })
	locations, err := w.index.Locate(keys...)
	if err != nil {
		return err
	}
	var bases []object.Key
	for i, key := range keys {
		if w.revisit(key, asBases) { // it was listed twice
			continue
		}
		entry := pack.NewEntry(key, locations[i])
		if err := w.note(entry, asBases); err != nil {
			return err
		}
		if err := w.descend(entry); err != nil {
			return err
		}
		bases = append(bases, BasesOf(entry.Delta)...)
	}
	if len(bases) == 0 {
		return nil
	}
	if err := w.visitAll(bases, true); err != nil {
		return err
	}
	for i, key := range keys {
		w.noteHeight(key, locations[i].Delta)
	}
	return nil
}

// revisit reports whether key has been found before.
func (w *Walk) revisit(key object.Key, asBase bool) bool {
	found, ok := w.found[key]
	if found.onlyBase && !asBase {
		found.onlyBase = false
		w.found[key] = found
	}
	return ok
}

func (w *Walk) noteHeight(key object.Key, d pack.Delta) {
	if d.Depth <= 1 {
		return
	}
	found := w.found[key]
	found.height = 0
	for _, base := range BasesOf(d) {
		found.height = max(found.height, w.found[base].height+1)
	}
	w.found[key] = found
}

// descend visits what a layout or span lists.
func (w *Walk) descend(entry pack.Entry) error {
	var children []object.Key
	switch entry.Key.Kind {
	case object.KindLayout:
		layout, err := w.loaderOf(entry).Layout(entry.Key.ID)
		if err != nil {
			return err
		}
		for _, file := range layout.Files {
			for _, span := range file.Spans {
				children = append(children, object.SpanKey(span.ID))
			}
		}
		children = append(children, object.SnapshotKey(layout.Snapshot))
	case object.KindSpan:
		span, err := w.loaderOf(entry).Span(entry.Key.ID)
		if err != nil {
			return err
		}
		for _, chunk := range span {
			if w.OnChunk != nil {
				w.OnChunk(chunk)
			}
			children = append(children, object.ChunkKey(chunk.ID))
		}
	default:
		return nil
	}
	return w.visitAll(children, false)
}

func (w *Walk) loaderOf(entry pack.Entry) Loader {
	return NewReader(w.disk, w.index).Preferring(entry).Load
}

func (w *Walk) note(entry pack.Entry, asBase bool) error {
	at := entry.Location
	if at.IsZero() {
		return Damaged(entry.Key, ErrAbsent)
	}
	i, known := w.packAt[at.Pack]
	if !known {
		size, err := w.disk.SizeOf(at.Pack.Path())
		if err != nil {
			return err
		}
		i = int32(len(w.packs))
		w.packAt[at.Pack] = i
		w.packs = append(w.packs, packFile{name: at.Pack, size: size})
	}
	home := &w.packs[i]
	if at.Offset+at.Length > home.size && !home.corrected {
		home.corrected = true
		if size, err := pack.NewScrubber(w.disk).Size(at.Pack); err == nil {
			home.size = size
		}
	}
	if at.Offset+at.Length > home.size {
		return Damaged(entry.Key, fmt.Errorf("%s is missing or cut short", at.Pack.Path()))
	}
	home.objects++
	w.found[entry.Key] = finding{pack: i, depth: at.Depth, height: at.Depth, onlyBase: asBase}
	if w.OnObject != nil {
		w.OnObject(entry)
	}
	return nil
}
