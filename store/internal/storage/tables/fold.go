package tables

import (
	"cmp"
	"maps"
	"slices"

	"tensorfs/index"
	"tensorfs/store/internal/storage/journal"
)

// Fold applies a whole journal to an empty index. It keeps the names in memory
// and writes each once: a name's row has its whole history, so to write it for
// each record would take time in the square of its versions.
type Fold struct {
	writer *Writer
	names  map[string]History
	// removed and retired are the rows under removedKey and retiredKey.
	removed map[string]uint64
	retired map[string]int64
}

// Fold starts a fold.
func (w *Writer) Fold() *Fold {
	return &Fold{w, map[string]History{}, map[string]uint64{}, map[string]int64{}}
}

// ApplyRecord is like [Writer.ApplyRecord].
func (f *Fold) ApplyRecord(record *journal.Record, encoded []byte) error {
	for _, change := range record.Names {
		f.changeName(change, record.Number)
	}
	return f.writer.applyItemsAndState(record, encoded)
}

// changeName does what applyNameChange does.
func (f *Fold) changeName(change journal.NameChange, record uint64) {
	h := f.names[change.Name]
	count, highest, changed := len(h.Versions), h.Current().Counter, h.Times.Changed
	h.apply(change)
	if len(h.Versions) > count {
		h.Record = cmp.Or(change.AddedIn, record)
	}
	if highest > h.Current().Counter {
		f.removed[change.Name] = max(f.removed[change.Name], highest)
	}
	if len(h.Versions) > 0 {
		f.names[change.Name] = h
		return
	}
	key := string(retiredKey(change.Name))
	f.retired[key] = max(f.retired[key], changed)
	delete(f.names, change.Name)
}

// Flush ends the fold, and writes what is left.
func (f *Fold) Flush() error {
	for _, name := range slices.Sorted(maps.Keys(f.names)) {
		h := f.names[name]
		for _, version := range slices.Backward(h.Versions) {
			if err := f.writer.queue(4, func(tx *index.Tx) error { return putHold(tx, name, version) }); err != nil {
				return err
			}
		}
		if err := f.put(nameTable, []byte(name), h); err != nil {
			return err
		}
	}
	for name, counter := range f.removed {
		if err := f.put(metaTable, removedKey(name), counter); err != nil {
			return err
		}
	}
	for key, seconds := range f.retired {
		if err := f.put(retiredTable, []byte(key), seconds); err != nil {
			return err
		}
	}
	return f.writer.Flush()
}

func (f *Fold) put(table index.Bucket, key []byte, value any) error {
	return f.writer.queue(2, func(tx *index.Tx) error { return putJSON(tx, table, key, value) })
}
