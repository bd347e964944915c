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

	disk  *disk.Disk
	index tables.Reader
	found map[object.Key]*packFile
	packs map[pack.Name]*packFile
}

type packFile struct {
	name pack.Name
	size int64
	// corrected is set once size counts an end that parity can restore.
	corrected bool
}

// NewWalk returns a walk that has found nothing yet.
func NewWalk(d *disk.Disk, index tables.Reader) *Walk {
	return &Walk{disk: d, index: index, found: map[object.Key]*packFile{}, packs: map[pack.Name]*packFile{}}
}

// Has reports whether the walk has found key.
func (w *Walk) Has(key object.Key) bool { return w.found[key] != nil }

// Needs reports whether the walk has found anything in a pack.
func (w *Walk) Needs(name pack.Name) bool { return w.packs[name] != nil }

// Objects yields what the walk has found, and in which pack.
func (w *Walk) Objects() iter.Seq2[object.Key, pack.Name] {
	return func(yield func(object.Key, pack.Name) bool) {
		for key, home := range w.found {
			if !yield(key, home.name) {
				return
			}
		}
	}
}

// Visit adds key and all under it. It fails with ErrDamaged if anything is missing.
func (w *Walk) Visit(key object.Key) error { return w.visitAll([]object.Key{key}) }

func (w *Walk) visitAll(keys []object.Key) error {
	keys = slices.DeleteFunc(keys, w.Has)
	locations, err := w.index.Locate(keys...)
	if err != nil {
		return err
	}
	var bases []object.Key
	for i, key := range keys {
		if w.Has(key) { // it was listed twice
			continue
		}
		entry := pack.NewEntry(key, locations[i])
		if err := w.note(entry); err != nil {
			return err
		}
		if err := w.descend(entry); err != nil {
			return err
		}
		if base, isDelta := BaseOf(entry.Location); isDelta {
			bases = append(bases, base)
		}
	}
	if len(bases) == 0 {
		return nil
	}
	return w.visitAll(bases)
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
	return w.visitAll(children)
}

func (w *Walk) loaderOf(entry pack.Entry) Loader {
	return NewReader(w.disk, w.index).Preferring(entry).Load
}

func (w *Walk) note(entry pack.Entry) error {
	at := entry.Location
	if at.IsZero() {
		return Damaged(entry.Key, ErrAbsent)
	}
	home := w.packs[at.Pack]
	if home == nil {
		size, err := w.disk.SizeOf(at.Pack.Path())
		if err != nil {
			return err
		}
		home = &packFile{name: at.Pack, size: size}
		w.packs[at.Pack] = home
	}
	if at.Offset+at.Length > home.size && !home.corrected {
		home.corrected = true
		if size, err := pack.NewScrubber(w.disk).Size(at.Pack); err == nil {
			home.size = size
		}
	}
	if at.Offset+at.Length > home.size {
		return Damaged(entry.Key, fmt.Errorf("%s is missing or cut short", at.Pack.Path()))
	}
	w.found[entry.Key] = home
	if w.OnObject != nil {
		w.OnObject(entry)
	}
	return nil
}
