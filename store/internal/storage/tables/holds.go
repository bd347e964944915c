package tables

import (
	"iter"
	"strings"

	"tensorfs/index"
	"tensorfs/store/internal/storage/object"
)

// Hold says that a name or a catalogue item keeps a layout alive.
type Hold struct {
	Layout object.ID
	// holder is a name, or an item's key.
	holder string
}

// IsItem tells a catalogue item from a name.
func (h Hold) IsItem() bool { return strings.HasPrefix(h.holder, itemMark) }

// Item returns the kind and key of the item that holds the layout, or "" for a name.
func (h Hold) Item() (kind, key string) {
	if item, isItem := strings.CutPrefix(h.holder, itemMark); isItem {
		kind, key, _ = strings.Cut(item, "\x00")
	}
	return kind, key
}

// String names the holder for a message.
func (h Hold) String() string {
	return strings.Replace(strings.TrimPrefix(h.holder, itemMark), "\x00", " ", 1)
}

// Holds yields the holds whose layouts start with prefix, in the order of layouts.
func (r Reader) Holds(prefix []byte) iter.Seq2[Hold, error] {
	return list(r, holdTable, prefix, func(row index.Row) (Hold, error) {
		return Hold{object.ID(row.Key), string(row.Key[len(object.ID{}):])}, nil
	})
}

// IsHeld reports whether a name or a catalogue item keeps a layout alive.
func (r Reader) IsHeld(layout object.ID) (bool, error) {
	return lookUp(r, func(tx *index.Tx) (bool, error) { return hasPrefix(tx, holdTable, layout[:]) })
}
