package tables

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"tensorfs/index"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// Fold works out in memory the state to which records lead, for a rollup or
// an empty index. A name's row has its whole history, so to write it for each
// record would take time in the square of its versions.
type Fold struct {
	// state has its Items in items, by itemKey.
	state journal.Rollup
	items map[string]journal.StoredItem
}

// NewFold returns the state before the first record.
func NewFold() *Fold {
	f := new(Fold)
	f.startFrom(journal.Rollup{})
	return f
}

func (f *Fold) startFrom(c journal.Rollup) {
	f.items = make(map[string]journal.StoredItem, len(c.Items))
	for _, item := range c.Items {
		f.items[string(itemKey(item.Kind, item.Key))] = item
	}
	f.state = journal.Rollup{
		Names: orEmpty(c.Names), NamesChanged: c.NamesChanged, LostCounters: orEmpty(c.LostCounters), Retired: orEmpty(c.Retired),
		Catalogues: orEmpty(c.Catalogues), Provenance: journal.Provenance{Packs: orEmpty(c.Packs), Layouts: orEmpty(c.Layouts)},
	}
}

func orEmpty[K comparable, V any](m map[K]V) map[K]V {
	if m == nil {
		return map[K]V{}
	}
	return m
}

// Apply does what [Writer.ApplyRecord] does, except that a rollup replaces the state.
func (f *Fold) Apply(record *journal.Record) {
	if record.Rollup != nil {
		f.startFrom(*record.Rollup)
		return
	}
	f.state.Note(record)
	for _, change := range record.Names {
		f.changeName(change, record.Number)
		f.state.NamesChanged = record.Time
	}
	for _, item := range record.Removed {
		delete(f.items, string(itemKey(item.Kind, item.Key)))
		if item.Through != "" {
			maps.DeleteFunc(f.items, func(_ string, held journal.StoredItem) bool {
				return held.Kind == item.Kind && item.Key <= held.Key && held.Key <= item.Through
			})
		}
		f.state.Catalogues[item.Kind] = changeAfter(f.state.Catalogues[item.Kind], record.Number, 0)
	}
	for i, item := range record.Items {
		f.setItem(item, record, i)
		f.state.Catalogues[item.Kind] = changeAfter(f.state.Catalogues[item.Kind], record.Number, record.Time)
	}
}

// changeName does what applyNameChange does.
func (f *Fold) changeName(change journal.NameChange, record uint64) {
	h := f.history(change.Name)
	count, highest, changed := len(h.Versions), h.Current().Counter, h.Times.Changed
	h.apply(change)
	if len(h.Versions) > count {
		h.Record = cmp.Or(change.AddedIn, record)
	}
	if highest > h.Current().Counter {
		f.state.LostCounters[change.Name] = max(f.state.LostCounters[change.Name], highest)
	}
	if len(h.Versions) > 0 {
		f.state.Names[change.Name] = journal.History{Versions: h.Versions, Times: h.Times, Public: h.Public, Record: h.Record}
		return
	}
	key := string(retiredKey(change.Name))
	f.state.Retired[key] = max(f.state.Retired[key], changed)
	delete(f.state.Names, change.Name)
}

func (f *Fold) history(name string) History {
	h := f.state.Names[name]
	return History{Versions: h.Versions, Times: h.Times, Public: h.Public, Record: h.Record}
}

func (f *Fold) setItem(item journal.Item, record *journal.Record, position int) {
	key := string(itemKey(item.Kind, item.Key))
	stored, exists := f.items[key]
	var old Item
	if stored.LastPulled = item.Time != 0; exists {
		old = itemOf(stored)
	} else {
		stored.FirstPulled = stored.LastPulled
	}
	next := itemAfter(old, item, record, position)
	stored.Item, stored.Order = item, next.Order
	stored.Time = next.Time.Unix()
	f.items[key] = stored
}

func itemOf(s journal.StoredItem) Item {
	return Item{Kind: s.Kind, Key: s.Key, Value: s.Value, Layouts: s.Layouts, Time: time.Unix(s.Time, 0), Order: s.Order}
}

// Provenance returns what the records so far say of packs and layouts.
func (f *Fold) Provenance() journal.Provenance { return f.state.Provenance }

// Rollup ends the fold. It forgets the layouts that nothing holds, and the
// packs that are not present, unless a held layout still needs them.
func (f *Fold) Rollup(present map[pack.Name]bool) *journal.Rollup {
	c := &f.state
	c.Items = slices.SortedFunc(maps.Values(f.items), func(a, b journal.StoredItem) int { return cmp.Compare(a.Order, b.Order) })
	held, arrivals := map[object.ID]journal.LayoutSource{}, map[uint64]bool{}
	keep := func(layout object.ID) { held[layout], arrivals[c.Layouts[layout].Arrived] = c.Layouts[layout], true }
	for _, h := range c.Names {
		for _, version := range h.Versions {
			keep(version.Layout)
		}
	}
	for _, item := range c.Items {
		for _, layout := range item.Layouts {
			keep(layout)
		}
	}
	c.Layouts = held
	missing := c.Missing(present)
	for name, source := range c.Packs {
		if missing[name] && arrivals[source.Record] {
			source.Replaced = 0 // the packs that it went to are forgotten
			c.Packs[name] = source
		} else if !present[name] {
			delete(c.Packs, name)
		}
	}
	return c
}

// PutFold queues the state of f, which has come up to the given record, for an index that has no names or items.
func (w *Writer) PutFold(f *Fold, applied uint64) error {
	for _, name := range slices.Sorted(maps.Keys(f.state.Names)) {
		h := f.history(name)
		for _, version := range slices.Backward(h.Versions) {
			if err := w.queue(4, func(tx *index.Tx) error { return putHold(tx, name, version) }); err != nil {
				return err
			}
		}
		if err := w.putJSON(nameTable, []byte(name), h); err != nil {
			return err
		}
	}
	for name, counter := range f.state.LostCounters {
		if err := w.putJSON(metaTable, removedKey(name), counter); err != nil {
			return err
		}
	}
	for key, seconds := range f.state.Retired {
		if err := w.putJSON(retiredTable, []byte(key), seconds); err != nil {
			return err
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.items)) {
		if err := w.queue(rowsPerItem, func(tx *index.Tx) error { return putItem(tx, itemOf(f.items[key])) }); err != nil {
			return err
		}
	}
	for kind, change := range f.state.Catalogues {
		if err := w.put(metaTable, changedKey(kind), encodeChange(change)); err != nil {
			return err
		}
	}
	return w.queue(1, func(tx *index.Tx) error {
		return changeState(tx, func(state *State) { state.Applied, state.NamesChanged = applied, f.state.NamesChanged })
	})
}

func (w *Writer) putJSON(table index.Bucket, key []byte, value any) error {
	return w.queue(2, func(tx *index.Tx) error { return putJSON(tx, table, key, value) })
}
