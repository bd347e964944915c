package upkeep

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/catalog"
	"tensorfs/store/internal/mirror"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/tables"
)

// holder is a version or a catalogue item, which keeps a tree alive.
type holder struct {
	name string
	// Version has only a Layout and a Time for an item.
	catalog.Version
}

func holderOf(version catalog.Version) holder { return holder{version.Ref(), version} }

// holdersIn returns all holders, the newest first.
func holdersIn(index tables.Reader) (holders []holder, err error) {
	for h, err := range index.Histories("") {
		if err != nil {
			return nil, err
		}
		for _, version := range catalog.Versions(h) {
			holders = append(holders, holderOf(version))
		}
	}
	for item, err := range index.ItemsOfKinds("") {
		if err != nil {
			return nil, err
		}
		for _, layout := range item.Layouts {
			holders = append(holders, holder{item.Kind + " " + item.Key, catalog.Version{Layout: layout, Time: item.Time}})
		}
	}
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.name, a.name)) })
	return holders, nil
}

// outlines has what the layouts and spans of a remote refer to.
type outlines struct {
	mirror *mirror.Mirror

	noting   sync.Mutex
	children map[object.Key][]object.Key
	// broken has the damage of each object of which no copy can be read.
	broken map[object.Key]error
}

func newOutlines(m *mirror.Mirror) *outlines {
	return &outlines{mirror: m, children: map[object.Key][]object.Key{}, broken: map[object.Key]error{}}
}

// load reads the layouts and spans of holders, unless it has done so before.
func (o *outlines) load(ctx context.Context, holders []holder) error {
	layouts, spans := map[object.Key]bool{}, map[object.Key]bool{}
	for _, h := range holders {
		layouts[object.LayoutKey(h.Layout)] = true
	}
	if err := o.read(ctx, layouts); err != nil {
		return err
	}
	for layout := range layouts {
		for _, child := range o.children[layout] {
			if child.Kind == object.KindSpan {
				spans[child] = true
			}
		}
	}
	return o.read(ctx, spans)
}

func (o *outlines) read(ctx context.Context, keys map[object.Key]bool) error {
	var entries []pack.Entry
	for key := range keys {
		if _, isRead := o.children[key]; isRead {
			continue
		}
		at, err := o.mirror.Locate(key)
		if err == nil {
			entries = append(entries, pack.NewEntry(key, at.Location))
		} else if err := o.note(key, nil, err); err != nil {
			return err
		}
	}
	return o.mirror.ReadEntries(ctx, entries, func(entry pack.Entry, encoded []byte, err error) error {
		var raw []byte
		if err == nil {
			raw, err = o.mirror.Decode(ctx, nil, entry, encoded)
		}
		if errors.Is(err, blobs.ErrDamaged) {
			raw, err = o.mirror.Load(ctx, nil, entry.Key)
		}
		return o.note(entry.Key, raw, err)
	})
}

// note takes the outcome of reading an object. It returns any error that is no damage.
func (o *outlines) note(key object.Key, raw []byte, err error) error {
	var children []object.Key
	if err == nil {
		children, err = childrenOf(key, raw)
	}
	o.noting.Lock()
	defer o.noting.Unlock()
	if errors.Is(err, blobs.ErrDamaged) {
		o.broken[key] = err
		return nil
	}
	o.children[key] = children
	return err
}

func childrenOf(key object.Key, raw []byte) (children []object.Key, err error) {
	load := blobs.Loader(func(object.Key) ([]byte, error) { return raw, nil })
	if key.Kind == object.KindSpan {
		span, err := load.Span(key.ID)
		for _, chunk := range span {
			children = append(children, object.ChunkKey(chunk.ID))
		}
		return children, err
	}
	layout, err := load.Layout(key.ID)
	if err != nil {
		return nil, err
	}
	for _, file := range layout.Files {
		for _, span := range file.Spans {
			children = append(children, object.SpanKey(span.ID))
		}
	}
	return append(children, object.SnapshotKey(layout.Snapshot)), nil
}

// objectsOf returns each object of the holders' trees once, in the holders' order.
func (o *outlines) objectsOf(holders ...holder) (keys []object.Key) {
	seen := map[object.Key]bool{}
	var visit func(object.Key)
	visit = func(key object.Key) {
		if seen[key] {
			return
		}
		seen[key] = true
		keys = append(keys, key)
		for _, child := range o.children[key] {
			visit(child)
		}
	}
	for _, h := range holders {
		visit(object.LayoutKey(h.Layout))
	}
	return keys
}

// damageOf returns the first damage that is known in a holder's tree, or nil.
func (o *outlines) damageOf(h holder) error {
	if len(o.broken) == 0 {
		return nil
	}
	for _, key := range o.objectsOf(h) {
		if err := o.broken[key]; err != nil {
			return err
		}
	}
	return nil
}
