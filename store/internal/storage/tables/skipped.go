package tables

import (
	"encoding/json"
	"iter"

	"tensorfs/index"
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

// Skip takes a hold out of the index, and lists it as skipped.
func (x *Index) Skip(h Hold) error {
	err := x.index.Update(func(tx *index.Tx) error {
		history, err := readHistory(tx, h.holder)
		if err != nil {
			return err
		}
		var snapshots []object.ID
		for _, version := range history.Versions {
			if version.Layout == h.Layout {
				snapshots = append(snapshots, version.Snapshot)
			}
		}
		return putJSON(tx, metaTable, skippedKey(h), snapshots)
	})
	if err != nil {
		return err
	}
	return x.DropHold(h)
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
