package tables

import (
	"encoding/json"
	"iter"

	"tensorfs/index"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// skippedPrefix, a layout and its holder are the key of a Skipped in metaTable.
const skippedPrefix = "skipped/"

// Skipped is a hold that the journal has and a rebuild left out, as its layout's pack was missing.
type Skipped struct {
	Hold
	// Snapshots are those of a name's versions with that layout.
	Snapshots []object.ID
}

func skippedKey(h Hold) []byte { return join(join([]byte(skippedPrefix), h.Layout[:]), h.holder) }

// Skip lists a hold as skipped, and takes out of the index its item, or the name's versions with its layout.
func (x *Index) Skip(h Hold) error {
	return x.index.Update(func(tx *index.Tx) error {
		before, err := readHistory(tx, h.holder)
		if err != nil {
			return err
		}
		change := journal.NameChange{Name: h.holder, Times: before.Times}
		for _, version := range before.Versions {
			if version.Layout == h.Layout {
				change.Remove = append(change.Remove, version.Snapshot)
			} else {
				change.Add = append(change.Add, version) // it may have the same snapshot in another layout
			}
		}
		if err := putJSON(tx, metaTable, skippedKey(h), change.Remove); err != nil {
			return err
		}
		if h.IsItem() {
			return deleteItem(tx, []byte(h.holder))
		}
		return applyNameChange(tx, change, before.Record)
	})
}

// Skipped yields what Skip has listed.
func (r Reader) Skipped() iter.Seq2[Skipped, error] {
	return list(r, metaTable, []byte(skippedPrefix), func(row index.Row) (Skipped, error) {
		key := row.Key[len(skippedPrefix):]
		skipped := Skipped{Hold: Hold{object.ID(key), string(key[len(object.ID{}):])}}
		err := json.Unmarshal(row.Value, &skipped.Snapshots)
		return skipped, err
	})
}

// ForgetSkipped takes a hold off the list.
func (x *Index) ForgetSkipped(h Hold) error {
	return x.index.Update(func(tx *index.Tx) error { return tx.Delete(metaTable, skippedKey(h)) })
}
