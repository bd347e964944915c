package tables

import (
	"errors"
	"io/fs"

	"tensorfs/index"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// State is how far an index has followed the journal.
type State struct {
	// Applied is the number of the last record that the index has.
	Applied uint64 `json:"applied"`
	// NamesChanged is the time of the last record that changed a name.
	NamesChanged int64 `json:"names_changed"`
	// Rollup is the number of the last rollup among those records, or 0, and RollupSize its length.
	Rollup     uint64 `json:"rollup,omitempty"`
	RollupSize uint64 `json:"rollup_size,omitempty"`
}

var stateKey = []byte("progress")

func readState(tx *index.Tx) (State, error) { return getJSON[State](tx, metaTable, stateKey) }

func changeState(tx *index.Tx, change func(*State)) error {
	state, err := readState(tx)
	if err != nil {
		return err
	}
	change(&state)
	return putJSON(tx, metaTable, stateKey, state)
}

func orMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return ErrMissing
	}
	return err
}

// State fails with ErrMissing if there is no index.
func (r Reader) State() (State, error) {
	state, err := lookUp(r, readState)
	return state, orMissing(err)
}

// ChangeState edits the state in one step. It also turns an empty file into an index.
func (x *Index) ChangeState(change func(*State)) error {
	return orMissing(x.index.Update(func(tx *index.Tx) error { return changeState(tx, change) }))
}

// ApplyRecord queues a record's changes to names and catalogues. The state
// comes last, so a crash in between has the record applied again.
func (w *Writer) ApplyRecord(record *journal.Record, encoded []byte) error {
	for _, change := range record.Names {
		if err := w.queue(rowsPerName, func(tx *index.Tx) error { return applyNameChange(tx, change, record.Number) }); err != nil {
			return err
		}
	}
	for _, item := range record.Removed {
		if err := w.queue(rowsPerItem, func(tx *index.Tx) error { return removeItem(tx, item, record.Number) }); err != nil {
			return err
		}
	}
	for i, item := range record.Items {
		if err := w.queue(rowsPerItem, func(tx *index.Tx) error { return setItem(tx, item, record, i) }); err != nil {
			return err
		}
	}
	return w.KeepRecord(record, encoded)
}

// About how many rows a change writes.
const (
	rowsPerName = 8
	rowsPerItem = 2
)

// Memo returns the value that SetMemos has kept, or nil.
func (r Reader) Memo(key object.ID) ([]byte, error) {
	return lookUp(r, func(tx *index.Tx) ([]byte, error) { return tx.Get(memoTable, key[:]) })
}

// SetMemos keeps value under each of keys until the index is rebuilt.
func (x *Index) SetMemos(keys []object.ID, value []byte) error {
	w := x.Writer()
	for _, key := range keys {
		if err := w.put(memoTable, key[:], value); err != nil {
			return err
		}
	}
	return w.Flush()
}
