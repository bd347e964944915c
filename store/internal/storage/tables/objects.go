package tables

import (
	"bytes"
	"encoding/binary"
	"iter"
	"slices"

	"tensorfs/index"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

func locate(tx *index.Tx, key object.Key) (pack.Location, error) {
	value, err := tx.Get(objectTable, key.Bytes())
	if value == nil || err != nil {
		return pack.Location{}, err
	}
	return pack.DecodeLocation(value), nil
}

// Locate returns where each object lies: the zero Location if nowhere. Asking
// for many at once costs much less than asking for each.
func (r Reader) Locate(keys ...object.Key) ([]pack.Location, error) {
	locations := make([]pack.Location, len(keys))
	// In the order of the index, neighbours share its pages.
	order := sortedOrder(len(keys), func(i int) []byte { return keys[i].ID[:] })
	for some := range slices.Chunk(order, BatchSize) {
		if err := r.view(func(tx *index.Tx) (err error) {
			for _, i := range some {
				if locations[i], err = locate(tx, keys[i]); err != nil {
					return err
				}
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return locations, nil
}

// Copy is what the index knows of one object.
type Copy struct {
	// Location is zero if the store lacks the object.
	Location pack.Location
	// HasDeltas is set if other chunks have been encoded against it.
	HasDeltas bool
}

// Copy looks up an object that is about to be written.
func (r Reader) Copy(key object.Key) (Copy, error) {
	return lookUp(r, func(tx *index.Tx) (held Copy, err error) {
		held.Location, err = locate(tx, key)
		if err == nil && key.Kind == object.KindChunk {
			held.HasDeltas, err = hasPrefix(tx, parentTable, parentPrefix(key.ID, object.KindChunk))
		}
		return held, err
	})
}

// Objects yields the objects of one kind whose IDs start with prefix. They have no sketches.
func (r Reader) Objects(kind object.Kind, prefix []byte) iter.Seq2[pack.Entry, error] {
	return list(r, objectTable, join([]byte{byte(kind)}, prefix), decodeObject)
}

// AllObjects is Objects of every kind.
func (r Reader) AllObjects() iter.Seq2[pack.Entry, error] {
	return list(r, objectTable, nil, decodeObject)
}

func decodeObject(row index.Row) (pack.Entry, error) {
	key := object.Key{Kind: object.Kind(row.Key[0]), ID: object.ID(row.Key[1:])}
	return pack.NewEntry(key, pack.DecodeLocation(row.Value)), nil
}

func parentPrefix(child object.ID, kind object.Kind) []byte { return append(child[:], byte(kind)) }

// Parents yields the IDs of the objects of one kind that refer to child.
func (r Reader) Parents(child object.ID, kind object.Kind) iter.Seq2[object.ID, error] {
	prefix := parentPrefix(child, kind)
	return list(r, parentTable, prefix, func(row index.Row) (object.ID, error) {
		return object.ID(row.Key[len(prefix):]), nil
	})
}

// Match is a span, and the key under which it was found.
type Match struct {
	Key  uint64
	Span object.ID
}

// Similar returns, newest first, up to perKey spans for each key of a sketch.
// A span is listed once for each key that it shares.
func (r Reader) Similar(sketch []uint64, perKey int) ([]Match, error) {
	rows, err := lookUp(r, func(tx *index.Tx) (rows []index.Row, err error) {
		for _, key := range sketch {
			found, err := tx.Scan(sketchTable, numberKey(key), nil, perKey)
			if err != nil {
				return nil, err
			}
			rows = append(rows, found...)
		}
		return rows, nil
	})
	return newestFirst(rows), err
}

// Related is Similar for all the keys in some families. A family is a key without its last byte.
func (r Reader) Related(families []uint64, perKey int) ([]Match, error) {
	rows, err := lookUp(r, func(tx *index.Tx) (rows []index.Row, err error) {
		for _, family := range families {
			prefix := numberKey(family)[1:]
			for after := []byte(nil); ; {
				found, err := tx.Scan(sketchTable, prefix, after, perKey)
				if err != nil {
					return nil, err
				} else if len(found) == 0 {
					break
				}
				key := found[0].Key[:8]
				rows = append(rows, slices.DeleteFunc(found, func(row index.Row) bool { return !bytes.HasPrefix(row.Key, key) })...)
				after = join(key, bytes.Repeat([]byte{0xff}, len(found[0].Key)))
			}
		}
		return rows, nil
	})
	return newestFirst(rows), err
}

func newestFirst(rows []index.Row) (matches []Match) {
	slices.SortFunc(rows, func(a, b index.Row) int { return slices.Compare(a.Key[8:], b.Key[8:]) })
	for _, row := range rows {
		matches = append(matches, Match{binary.BigEndian.Uint64(row.Key), object.ID(row.Key[16:])})
	}
	return matches
}

// replaceFunc decides whether entry takes the place of the copy that the index names.
type replaceFunc func(entry pack.Entry, indexed pack.Location) (bool, error)

// AddObject queues an entry of a pack that the given record wrote. Parents will lead to it from each of children.
func (w *Writer) AddObject(entry pack.Entry, record uint64, children []object.ID, replaces replaceFunc) error {
	home := entry.Location.Pack[:]
	for _, child := range children {
		if err := w.putRow(parentTable, join(child[:], entry.Key.Bytes()), home); err != nil {
			return err
		}
	}
	for _, key := range entry.Sketch {
		if err := w.putRow(sketchTable, slices.Concat(numberKey(key), numberKey(^record), entry.Key.ID[:]), home); err != nil {
			return err
		}
	}
	// Readers see each transaction, so a base must come before the deltas on it.
	order := append([]byte{entry.Depth}, entry.Key.Bytes()...)
	return w.queueRow(order, func(tx *index.Tx) error { return offerCopy(tx, entry, replaces) })
}

func offerCopy(tx *index.Tx, entry pack.Entry, replaces replaceFunc) error {
	indexed, err := locate(tx, entry.Key)
	if err != nil {
		return err
	}
	if !indexed.IsZero() {
		if better, err := replaces(entry, indexed); !better || err != nil {
			return err
		}
	}
	return tx.Put(objectTable, entry.Key.Bytes(), entry.Location.Encode())
}

// UseCopy points the index at entry, whatever other copy it names.
func (x *Index) UseCopy(entry pack.Entry) error {
	return x.index.Update(func(tx *index.Tx) error { return tx.Put(objectTable, entry.Key.Bytes(), entry.Location.Encode()) })
}

// ForgetCopies drops the rows that name entries, whose pack is gone.
func (x *Index) ForgetCopies(entries []pack.Entry) error {
	w := x.Writer()
	for _, entry := range entries {
		row := index.Row{Key: entry.Key.Bytes(), Value: entry.Location.Encode()}
		if err := w.queueRow(row.Key, func(tx *index.Tx) error { return deleteUnchanged(tx, objectTable, row) }); err != nil {
			return err
		}
	}
	return w.Flush()
}

// ForgetPacks drops the rows of every pack for which isGone holds. Others may be writing meanwhile.
func (x *Index) ForgetPacks(isGone func(pack.Name) (bool, error)) error {
	known := map[pack.Name]bool{}
	w := x.Writer()
	for _, table := range []index.Bucket{parentTable, sketchTable, objectTable} {
		for row, err := range x.rows(table, nil) {
			if err != nil {
				return err
			}
			name := pack.Name(row.Value)
			gone, asked := known[name]
			if !asked {
				if gone, err = isGone(name); err != nil {
					return err
				}
				known[name] = gone
			}
			if !gone {
				continue
			}
			if err := w.queue(1, func(tx *index.Tx) error { return forgetRow(tx, table, row) }); err != nil {
				return err
			}
		}
	}
	return w.Flush()
}

// forgetRow keeps the row of a base and its delta if the copy in the index has that base too.
func forgetRow(tx *index.Tx, table index.Bucket, row index.Row) error {
	const idSize = len(object.ID{})
	if table == parentTable && object.Kind(row.Key[idSize]) == object.KindChunk {
		at, err := locate(tx, object.ChunkKey(object.ID(row.Key[idSize+1:])))
		if err != nil {
			return err
		}
		if at.Pack != pack.Name(row.Value) && slices.Contains(at.Bases(), object.ID(row.Key)) {
			return tx.Put(table, row.Key, at.Pack[:])
		}
	}
	return deleteUnchanged(tx, table, row)
}

func deleteUnchanged(tx *index.Tx, table index.Bucket, row index.Row) error {
	value, err := tx.Get(table, row.Key)
	if !bytes.Equal(value, row.Value) || err != nil {
		return err
	}
	return tx.Delete(table, row.Key)
}
