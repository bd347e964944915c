package admin

import (
	"context"
	"errors"
	"maps"
	"sync"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// A tree's outline is all of it but the chunks.
// outlines has what the layouts and spans of a remote refer to.
type outlines struct {
	index *state.Index

	noting   sync.Mutex
	children map[object.Key][]object.Key
	// summaries has an element for each layout that was read.
	summaries map[object.ID]summary
	// broken has the damage of each object of which no copy can be read.
	broken map[object.Key]error
}

type summary struct {
	snapshot object.ID
	files    int
	tensors  int
	bytes    int64
	private  bool
}

func newOutlines(idx *state.Index) *outlines {
	return &outlines{index: idx, children: map[object.Key][]object.Key{}, summaries: map[object.ID]summary{}, broken: map[object.Key]error{}}
}

// ObjectsOf returns the objects of a tree at a remote. It leaves out what only a damaged one refers to.
func ObjectsOf(ctx context.Context, idx *state.Index, layout object.ID) ([]object.Key, error) {
	o, h := newOutlines(idx), holder{layout: layout}
	if err := o.load(ctx, []holder{h}); err != nil {
		return nil, err
	}
	return o.objectsOf(h), nil
}

// load reads the layouts and spans of holders, unless it has done so before.
func (o *outlines) load(ctx context.Context, holders []holder) error {
	under, err := o.loadLayouts(ctx, holders)
	if err != nil {
		return err
	}
	maps.DeleteFunc(under, func(key object.Key, _ bool) bool { return key.Kind != object.KindSpan })
	return o.read(ctx, under)
}

// loadLayouts reads those of holders and all that they keep, a level at a time. It returns them and their children.
func (o *outlines) loadLayouts(ctx context.Context, holders []holder) (under map[object.Key]bool, err error) {
	level := map[object.Key]bool{}
	for _, h := range holders {
		level[object.LayoutKey(h.layout)] = true
	}
	under = maps.Clone(level)
	for len(level) > 0 {
		if err := o.read(ctx, level); err != nil {
			return nil, err
		}
		next := map[object.Key]bool{}
		for layout := range level {
			for _, child := range o.children[layout] {
				if child.Kind == object.KindLayout && !under[child] {
					next[child] = true
				}
				under[child] = true
			}
		}
		level = next
	}
	return under, nil
}

// loader reads single objects, at a request each.
func (o *outlines) loader(ctx context.Context) chunks.Loader {
	return func(key object.Key) ([]byte, error) { return o.index.Load(ctx, nil, key) }
}

func (o *outlines) read(ctx context.Context, keys map[object.Key]bool) error {
	var entries []pack.Entry
	for key := range keys {
		if _, isRead := o.children[key]; isRead {
			continue
		}
		at, err := o.index.Locate(key, state.AnyDepth)
		if err == nil {
			entries = append(entries, pack.NewEntry(key, at.Location))
		} else if err := o.note(key, nil, err); err != nil {
			return err
		}
	}
	return o.index.ReadEntries(ctx, entries, func(entry pack.Entry, encoded []byte, err error) error {
		var raw []byte
		if err == nil {
			raw, err = o.index.Decode(ctx, nil, entry, encoded)
		}
		if errors.Is(err, chunks.ErrDamaged) {
			raw, err = o.index.Load(ctx, nil, entry.Key)
		}
		return o.note(entry.Key, raw, err)
	})
}

// note takes the outcome of reading an object. It returns any error that is no damage.
func (o *outlines) note(key object.Key, raw []byte, err error) error {
	o.noting.Lock()
	defer o.noting.Unlock()
	if err == nil {
		err = o.parse(key, raw)
	}
	if errors.Is(err, chunks.ErrDamaged) {
		o.broken[key] = err
		return nil
	}
	return err
}

func (o *outlines) parse(key object.Key, raw []byte) error {
	load := chunks.Loader(func(object.Key) ([]byte, error) { return raw, nil })
	if key.Kind == object.KindSpan {
		var children []object.Key
		span, err := load.Span(key.ID)
		if err != nil {
			return err
		}
		for _, chunk := range span {
			children = append(children, object.ChunkKey(chunk.ID))
		}
		o.children[key] = children
		return nil
	}
	layout, err := load.Layout(key.ID)
	if err != nil {
		return err
	}
	sum := summary{snapshot: layout.Snapshot, files: len(layout.Files), private: layout.Private}
	for _, file := range layout.Files {
		for _, span := range file.Spans {
			sum.bytes += span.Size
		}
		sum.tensors += len(file.Tensors)
	}
	o.children[key], o.summaries[key.ID] = layout.Children(), sum
	return nil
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
		visit(object.LayoutKey(h.layout))
	}
	return keys
}

// damageMap finds the first damage in or under an object, of what outlines knew when it was first asked.
type damageMap struct {
	*outlines
	known map[object.Key]error
}

func (o *outlines) damage() damageMap { return damageMap{o, map[object.Key]error{}} }

func (d damageMap) inTree(layout object.ID) error { return d.in(object.LayoutKey(layout)) }

func (d damageMap) in(key object.Key) error {
	if err := d.broken[key]; err != nil || len(d.broken) == 0 || len(d.children[key]) == 0 {
		return err
	}
	err, isKnown := d.known[key]
	for i := 0; !isKnown && err == nil && i < len(d.children[key]); i++ {
		err = d.in(d.children[key][i])
	}
	d.known[key] = err
	return err
}
