package tables

import (
	"bytes"
	"slices"

	"tensorfs/index"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// MaxRecordSize is the most that the codec takes, and so the longest record that an index can apply.
const MaxRecordSize = 1 << 30

// KeepRecord queues the index's copy of a record, and notes that the index has come so far.
func (w *Writer) KeepRecord(record *journal.Record, encoded []byte) error {
	compressed, err := codec.Encode(nil, object.ID{}, encoded, codec.Bytes)
	if err != nil {
		return err
	}
	number, seconds, size := record.Number, record.Time, uint64(len(encoded))
	changesNames, isRollup := len(record.Names) > 0, record.Rollup != nil
	return w.queue(2, func(tx *index.Tx) error {
		if err := tx.Put(recordTable, numberKey(number), compressed); err != nil {
			return err
		}
		return changeState(tx, func(state *State) {
			if state.Applied = number; changesNames {
				state.NamesChanged = seconds
			}
			if isRollup {
				state.Rollup, state.RollupSize = number, size
			}
		})
	})
}

// DropRecordsBefore drops the copies of the records that a rollup has made needless.
func (x *Index) DropRecordsBefore(rollup uint64) error {
	w := x.Writer()
	for row, err := range x.rows(recordTable, nil) {
		if err != nil {
			return err
		}
		if bytes.Compare(row.Key, numberKey(rollup)) >= 0 {
			break
		}
		if err := w.queue(1, func(tx *index.Tx) error { return tx.Delete(recordTable, row.Key) }); err != nil {
			return err
		}
	}
	return w.Flush()
}

// RecordCopy returns the encoding of a record that has been applied, or nil. Those before State.Rollup are gone.
func (r Reader) RecordCopy(number uint64) ([]byte, error) {
	return lookUp(r, func(tx *index.Tx) ([]byte, error) { return readRecordCopy(tx, number) })
}

func readRecordCopy(tx *index.Tx, number uint64) ([]byte, error) {
	compressed, err := tx.Get(recordTable, numberKey(number))
	if err != nil {
		return nil, err
	}
	encoded, _ := codec.Decode(nil, object.ID{}, compressed, codec.Base{}) // the record's own checksum decides
	return encoded, nil
}

// WasFirstPulled reports whether it was a pull that first set an item.
func (r Reader) WasFirstPulled(kind, key string) (bool, error) {
	return lookUp(r, func(tx *index.Tx) (bool, error) {
		item, err := readItem(tx, itemKey(kind, key))
		if item.Kind == "" || err != nil {
			return false, err
		}
		state, err := readState(tx)
		if err != nil {
			return false, err
		}
		number := max(item.firstRecord(), state.Rollup)
		encoded, err := readRecordCopy(tx, number)
		if err != nil {
			return false, err
		}
		record, err := journal.Decode(number, encoded)
		if err != nil {
			return false, err
		}
		if record.Rollup != nil {
			return slices.ContainsFunc(record.Rollup.Items, func(i journal.StoredItem) bool { return i.Kind == kind && i.Key == key && i.FirstPulled }), nil
		}
		return slices.ContainsFunc(record.Items, func(i journal.Item) bool { return i.Kind == kind && i.Key == key && i.Time != 0 }), nil
	})
}
