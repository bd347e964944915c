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

// FirstRecord returns the number of the journal's record that first set the item.
func (i Item) FirstRecord() uint64 { return i.Order >> positionBits }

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
	return markChanged(tx, item.Kind, &journal.Record{Number: record})
}

// setItem applies the item at the given position of record.
func setItem(tx *index.Tx, item journal.Item, record *journal.Record, position int) error {
	key := itemKey(item.Kind, item.Key)
	old, err := dropItemHolds(tx, key)
	if err != nil {
		return err
	}
	for _, layout := range item.Layouts {
		if err := tx.Put(holdTable, join(layout[:], key), nil); err != nil {
			return err
		}
	}
	stored := Item{Value: item.Value, Layouts: item.Layouts}
	stored.Order = cmp.Or(old.Order, record.Number<<positionBits|uint64(position))
	// The later item wins a transfer, so a change must be later whatever the clocks say.
	earliest := old.Time.Unix()
	if compareContents(stored, old) != 0 {
		earliest++
	}
	stored.Time = time.Unix(cmp.Or(item.Time, max(record.Time, earliest)), 0)
	if err := markChanged(tx, item.Kind, record); err != nil {
		return err
	}
	return tx.Put(itemTable, key, encodeItem(stored))
}

// changedKey leads, in metaTable, to the number and time of a catalogue's last change.
func changedKey(kind string) []byte { return itemKey(kind, "") }

func readChanged(tx *index.Tx, kind string) (record uint64, seconds int64, err error) {
	value, err := tx.Get(metaTable, changedKey(kind))
	if value == nil || err != nil {
		return 0, 0, err
	}
	return binary.BigEndian.Uint64(value), int64(binary.BigEndian.Uint64(value[8:])), nil
}

// markChanged moves a catalogue's time once for each record, however often that is applied.
func markChanged(tx *index.Tx, kind string, record *journal.Record) error {
	number, seconds, err := readChanged(tx, kind)
	if number >= record.Number || err != nil {
		return err
	}
	seconds = max(record.Time, seconds+1)
	return tx.Put(metaTable, changedKey(kind), join(numberKey(record.Number), numberKey(uint64(seconds))))
}

// ItemsChanged returns when a catalogue last changed, in Unix seconds, or 0.
func (r Reader) ItemsChanged(kind string) (int64, error) {
	return lookUp(r, func(tx *index.Tx) (int64, error) {
		_, seconds, err := readChanged(tx, kind)
		return seconds, err
	})
}
