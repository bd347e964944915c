package tables

import (
	"encoding/binary"
	"time"

	"tensorfs/index"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/shipment"
)

// Seen returns the size of each pack or record under prefix that a mirror has applied.
func (r Reader) Seen(prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	for row, err := range r.rows(seenTable, []byte(prefix)) {
		if err != nil {
			return nil, orMissing(err)
		}
		sizes[string(row.Key)] = int64(binary.BigEndian.Uint64(row.Value))
	}
	return sizes, nil
}

func markSeen(tx *index.Tx, name string, size int64) error {
	return tx.Put(seenTable, []byte(name), numberKey(uint64(size)))
}

// AddRemotePack queues the entries of a remote's pack. They go in one
// transaction, since another process may reset the mirror between two.
func (w *Writer) AddRemotePack(name pack.Name, size int64, entries []pack.Entry, replaces Replaces) error {
	return w.queue(1+len(entries), func(tx *index.Tx) error {
		for _, entry := range entries {
			if err := offerCopy(tx, entry, replaces); err != nil {
				return err
			}
		}
		return markSeen(tx, name.Path(), size)
	})
}

// ApplyShipment queues a remote's record, which has the given name and size there.
func (w *Writer) ApplyShipment(name string, size int64, shipped *shipment.Record) error {
	rows := 1 + rowsPerName*len(shipped.Names) + rowsPerItem*len(shipped.Items)
	return w.queue(rows, func(tx *index.Tx) error {
		if err := applyShipment(tx, shipped); err != nil {
			return err
		}
		return markSeen(tx, name, size)
	})
}

func applyShipment(tx *index.Tx, shipped *shipment.Record) error {
	state, err := readState(tx)
	if err != nil {
		return err
	}
	state.Applied++
	record := &journal.Record{Number: state.Applied, Time: shipped.Time / int64(time.Second)}
	for _, name := range shipped.Names {
		state.Applied++ // `rm --keep-last` goes by this order
		state.NamesChanged = max(state.NamesChanged, record.Time)
		if err := mergeName(tx, name, state.Applied); err != nil {
			return err
		}
	}
	for i, item := range shipped.Items {
		old, err := readItem(tx, itemKey(item.Kind, item.Key))
		if err != nil {
			return err
		}
		if !isLater(Item{Value: item.Value, Layouts: item.Layouts, Time: time.Unix(item.Time, 0)}, old) {
			continue
		}
		if err := setItem(tx, item, record, i); err != nil {
			return err
		}
	}
	return putJSON(tx, metaTable, stateKey, state)
}

func mergeName(tx *index.Tx, shipped shipment.Name, record uint64) error {
	before, err := readHistory(tx, shipped.Name)
	if err != nil {
		return err
	}
	change := journal.NameChange{Name: shipped.Name, Add: before.Lacking(shipped.Versions), Times: before.Times}
	if len(change.Add) == 0 {
		return nil
	}
	if shown := before.After(change).Current(); shown.Snapshot != before.Current().Snapshot {
		change.Times.Changed = max(shown.Time, before.Times.Changed+1)
	}
	return applyNameChange(tx, change, record)
}
