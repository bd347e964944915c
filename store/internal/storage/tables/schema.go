// Package tables gives typed access to the index. No other package knows its
// keys and values, or sees a transaction.
//
// A [Reader] looks things up and a [Writer] changes them. The same tables
// describe a store and, in a remote index, what a remote holds.
package tables

import (
	"encoding/binary"
	"encoding/json"

	"tensorfs/index"
)

// What the journal says. A lookup here that misses a row would show an old
// model or let gc take a live one, so these are mirrored.
var (
	// metaTable has the keys stateKey, removedKey and changedKey, and those under skippedPrefix.
	metaTable = index.Bucket{Name: "meta", Mirrored: true}
	// nameTable maps a name to its history.
	nameTable = index.Bucket{Name: "names", Mirrored: true}
	// retiredTable maps the first segment of removed names to the latest time they showed.
	retiredTable = index.Bucket{Name: "retired", Mirrored: true}
	// snapshotTable maps a snapshot ID and a name to the first version of that name with it.
	snapshotTable = index.Bucket{Name: "snapshots", Mirrored: true}
	// holdTable has a key for each layout ID and the name or catalogue item that keeps it alive.
	holdTable = index.Bucket{Name: "holds", Mirrored: true}
	// itemTable maps a kind and key to a catalogue item.
	itemTable = index.Bucket{Name: "items", Mirrored: true}
	// recordTable keeps a compressed copy of each journal record from the last rollup on, from which reindex mends it.
	recordTable = index.Bucket{Name: "records"}
)

// What the packs say. Each value starts with the pack's name.
var (
	// objectTable maps a kind and ID to a location.
	objectTable = index.Bucket{Name: "objects"}
	// parentTable has a key for each file and its snapshot, snapshot and its
	// layout, and base and its delta: the child's ID, then the parent's key.
	parentTable = index.Bucket{Name: "parents"}
	// sketchTable has a key for each sketch key, inverted record number and span ID.
	sketchTable = index.Bucket{Name: "sketches"}
)

// memoTable holds results that are costly to compute. It alone is lost with the index.
var memoTable = index.Bucket{Name: "memos"}

// seenTable maps each table and record of a remote that the remote index has applied to a size.
var seenTable = index.Bucket{Name: "seen", Mirrored: true}

// CheckAll reads every row of a store's index, and so fails if any is damaged.
func (r Reader) CheckAll() error {
	for _, table := range []index.Bucket{
		metaTable, nameTable, retiredTable, snapshotTable, holdTable, itemTable, recordTable, objectTable, parentTable, sketchTable, memoTable,
	} {
		for _, err := range r.rows(table, nil) {
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// hasPrefix reports whether any key of table starts with prefix.
func hasPrefix(tx *index.Tx, table index.Bucket, prefix []byte) (bool, error) {
	rows, err := tx.Scan(table, prefix, nil, 1)
	return len(rows) > 0, err
}

// getJSON returns the zero value if there is no such key.
func getJSON[T any](tx *index.Tx, table index.Bucket, key []byte) (value T, err error) {
	text, err := tx.Get(table, key)
	if text == nil || err != nil {
		return value, err
	}
	err = json.Unmarshal(text, &value)
	return value, err
}

func putJSON(tx *index.Tx, table index.Bucket, key []byte, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return tx.Put(table, key, text)
}

func join[T string | []byte](head []byte, tail T) []byte {
	return append(head[:len(head):len(head)], tail...)
}

func numberKey(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
