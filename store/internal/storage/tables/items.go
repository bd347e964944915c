package tables

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"tensorfs/index"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// Item is an entry of a catalogue. The store keeps it, and the trees that it
// holds, without knowing what it means.
type Item struct {
	// Kind names the catalogue, and Key the entry in it. Both are UTF-8 without NUL.
	Kind, Key string
	Value     []byte
	// Layouts are the trees that the item keeps from gc.
	Layouts []object.ID

	// Time is when the item was last set, and Order sorts items by when they
	// were first set. The store fills in both.
	Time  time.Time
	Order uint64
}

// positionBits are the low ones of an Order. The others are the number of a record.
const positionBits = 28

// firstRecord returns the number of the journal's record that first set the item.
func (i Item) firstRecord() uint64 { return i.Order >> positionBits }

// VersionKind is the one catalogue that a rebuild knows: the versions of adopted
// folders. A key is the folder's ID, a slash, and text by which the newest sorts first.
const VersionKind = "folder/version"

const maxItemKey = 4096

// CheckItemKey reports why an item cannot have this kind and key, or nil.
func CheckItemKey(kind, key string) error {
	text := kind + key
	if kind == "" || len(text) > maxItemKey || !utf8.ValidString(text) || strings.Contains(text, "\x00") {
		return fmt.Errorf("%.100q cannot be a key of the catalogue %q: it must be UTF-8 text of at most %d bytes", key, kind, maxItemKey)
	}
	return nil
}

// Supersedes reports whether item should take the place of held, which may be
// the zero Item. Contents decide within a second, so that all stores agree.
func Supersedes(item, held Item) bool {
	return held.Kind == "" || compareContents(item, held) != 0 && isLater(item, held)
}

func isLater(item, other Item) bool {
	return cmp.Or(item.Time.Compare(other.Time), compareContents(item, other)) > 0
}

func compareContents(a, b Item) int {
	compareIDs := func(a, b object.ID) int { return bytes.Compare(a[:], b[:]) }
	return cmp.Or(bytes.Compare(a.Value, b.Value), slices.CompareFunc(a.Layouts, b.Layouts, compareIDs))
}

// itemMark starts the key of every item. No name has it, so both can be holders.
const itemMark = "@"

func itemKey(kind, key string) []byte { return []byte(itemMark + kind + "\x00" + key) }

// encodeItem gives the order, the time, the number of layouts, the layouts and the value.
func encodeItem(item Item) []byte {
	data := binary.BigEndian.AppendUint64(numberKey(item.Order), uint64(item.Time.Unix()))
	data = binary.BigEndian.AppendUint32(data, uint32(len(item.Layouts)))
	for _, layout := range item.Layouts {
		data = append(data, layout[:]...)
	}
	return append(data, item.Value...)
}

func decodeItem(row index.Row) (Item, error) {
	var item Item
	item.Kind, item.Key, _ = strings.Cut(string(row.Key[len(itemMark):]), "\x00")
	item.Order = binary.BigEndian.Uint64(row.Value)
	item.Time = time.Unix(int64(binary.BigEndian.Uint64(row.Value[8:])), 0)
	rest := row.Value[20:]
	for range binary.BigEndian.Uint32(row.Value[16:]) {
		item.Layouts = append(item.Layouts, object.ID(rest))
		rest = rest[len(object.ID{}):]
	}
	item.Value = rest
	return item, nil
}

func readItem(tx *index.Tx, key []byte) (Item, error) {
	value, err := tx.Get(itemTable, key)
	if value == nil || err != nil {
		return Item{}, err
	}
	return decodeItem(index.Row{Key: key, Value: value})
}

// Item returns the zero Item if there is none.
func (r Reader) Item(kind, key string) (Item, error) {
	return lookUp(r, func(tx *index.Tx) (Item, error) { return readItem(tx, itemKey(kind, key)) })
}

// Items yields the items of a catalogue whose keys start with prefix, in the order of keys.
func (r Reader) Items(kind, prefix string) iter.Seq2[Item, error] {
	return list(r, itemTable, itemKey(kind, prefix), decodeItem)
}

// ItemsOfKinds yields the items of every catalogue whose kind starts with prefix.
func (r Reader) ItemsOfKinds(prefix string) iter.Seq2[Item, error] {
	return list(r, itemTable, []byte(itemMark+prefix), decodeItem)
}

// dropItemHolds drops the holds of an item and returns it.
func dropItemHolds(tx *index.Tx, key []byte) (Item, error) {
	old, err := readItem(tx, key)
	if err != nil {
		return Item{}, err
	}
	for _, layout := range old.Layouts {
		if err := tx.Delete(holdTable, join(layout[:], key)); err != nil {
			return Item{}, err
		}
	}
	return old, nil
}

func deleteItem(tx *index.Tx, key []byte) error {
	if _, err := dropItemHolds(tx, key); err != nil {
		return err
	}
	return tx.Delete(itemTable, key)
}

func removeItem(tx *index.Tx, item journal.Item, record uint64) error {
	if err := deleteItem(tx, itemKey(item.Kind, item.Key)); err != nil {
		return err
	}
	if item.Through != "" {
		if err := deleteRange(tx, item); err != nil {
			return err
		}
	}
	return markChanged(tx, item.Kind, record, 0)
}

func deleteRange(tx *index.Tx, item journal.Item) error {
	const atOnce = 256
	last := itemKey(item.Kind, item.Through)
	for from := itemKey(item.Kind, item.Key); ; {
		rows, err := tx.Scan(itemTable, itemKey(item.Kind, ""), from, atOnce)
		if len(rows) == 0 || err != nil {
			return err
		}
		for _, row := range rows {
			if bytes.Compare(row.Key, last) > 0 {
				return nil
			}
			if err := deleteItem(tx, row.Key); err != nil {
				return err
			}
		}
		from = join(rows[len(rows)-1].Key, "\x00")
	}
}

// setItem applies the item at the given position of record.
func setItem(tx *index.Tx, item journal.Item, record *journal.Record, position int) error {
	old, err := dropItemHolds(tx, itemKey(item.Kind, item.Key))
	if err != nil {
		return err
	}
	if err := markChanged(tx, item.Kind, record.Number, record.Time); err != nil {
		return err
	}
	return putItem(tx, itemAfter(old, item, record, position))
}

// itemAfter returns what the item at the given position of record makes of old, which may be the zero Item.
func itemAfter(old Item, item journal.Item, record *journal.Record, position int) Item {
	next := Item{Kind: item.Kind, Key: item.Key, Value: item.Value, Layouts: item.Layouts}
	next.Order = cmp.Or(old.Order, record.Number<<positionBits|uint64(position))
	// The later item wins a transfer, so a change must be later whatever the clocks say.
	earliest := old.Time.Unix()
	if compareContents(next, old) != 0 {
		earliest++
	}
	next.Time = time.Unix(cmp.Or(item.Time, max(record.Time, earliest)), 0)
	return next
}

// FirstState returns the item at the given position of record, as if the store had not had it before.
func FirstState(record *journal.Record, position int) journal.StoredItem {
	item := record.Items[position]
	first := itemAfter(Item{}, item, record, position)
	item.Time = first.Time.Unix()
	return journal.StoredItem{Item: item, Order: first.Order}
}

// putItem writes an item that has no holds yet.
func putItem(tx *index.Tx, item Item) error {
	key := itemKey(item.Kind, item.Key)
	for _, layout := range item.Layouts {
		if err := tx.Put(holdTable, join(layout[:], key), nil); err != nil {
			return err
		}
	}
	return tx.Put(itemTable, key, encodeItem(item))
}

// PutItem lets a rebuild give the index an item that it lacks.
func (x *Index) PutItem(item journal.StoredItem) error {
	return x.index.Update(func(tx *index.Tx) error { return putItem(tx, itemOf(item)) })
}

// DeleteItems takes items out of an index that nothing will be changed by.
func (x *Index) DeleteItems(kind string, keys []string) error {
	w := x.Writer()
	for _, key := range keys {
		if err := w.queue(rowsPerItem, func(tx *index.Tx) error { return deleteItem(tx, itemKey(kind, key)) }); err != nil {
			return err
		}
	}
	return w.Flush()
}

// changedKey leads, in metaTable, to the number and time of a catalogue's last change.
func changedKey(kind string) []byte { return itemKey(kind, "") }

func encodeChange(c journal.Change) []byte {
	return join(numberKey(c.Record), numberKey(uint64(c.Time)))
}

func readChanged(tx *index.Tx, kind string) (journal.Change, error) {
	value, err := tx.Get(metaTable, changedKey(kind))
	if value == nil || err != nil {
		return journal.Change{}, err
	}
	return journal.Change{Record: binary.BigEndian.Uint64(value), Time: int64(binary.BigEndian.Uint64(value[8:]))}, nil
}

// changeAfter moves a catalogue's time once for each record, however often that is applied.
func changeAfter(last journal.Change, record uint64, seconds int64) journal.Change {
	if last.Record >= record {
		return last
	}
	return journal.Change{Record: record, Time: max(seconds, last.Time+1)}
}

func markChanged(tx *index.Tx, kind string, record uint64, seconds int64) error {
	last, err := readChanged(tx, kind)
	next := changeAfter(last, record, seconds)
	if next == last || err != nil {
		return err
	}
	return tx.Put(metaTable, changedKey(kind), encodeChange(next))
}

// ItemsChanged returns when a catalogue last changed, in Unix seconds, or 0.
func (r Reader) ItemsChanged(kind string) (int64, error) {
	return lookUp(r, func(tx *index.Tx) (int64, error) {
		last, err := readChanged(tx, kind)
		return last.Time, err
	})
}
