package transfer

import (
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/tables"
)

// origins knows which items of adopted folders a store has pulled. Only the journal says so.
type origins struct {
	// read is the last record that pulled takes into account.
	read   uint64
	pulled map[[2]string]bool
}

// wantedBy is the function of that name, but keeps what the store has itself set for an
// adopted folder: its mount goes by those items, whatever another machine has set since.
func (o *origins) wantedBy(index tables.Reader, theirs []tables.Item) (wanted []tables.Item, err error) {
	for _, item := range theirs {
		held, err := index.Item(item.Kind, item.Key)
		if err != nil {
			return nil, err
		}
		isWanted := tables.Supersedes(item, held)
		if isWanted && isAdopted(held) {
			if err := o.catchUp(index); err != nil {
				return nil, err
			}
			isWanted = o.pulled[[2]string{held.Kind, held.Key}]
		}
		if isWanted {
			wanted = append(wanted, item)
		}
	}
	return wanted, nil
}

func (o *origins) catchUp(index tables.Reader) error {
	state, err := index.State()
	if err != nil {
		return err
	}
	for ; o.read < state.Applied; o.read++ {
		encoded, err := index.RecordCopy(o.read + 1)
		if err != nil {
			return err
		}
		record, err := journal.Decode(o.read+1, encoded)
		if err != nil { // it may have set any of them
			clear(o.pulled)
			continue
		}
		for _, item := range record.Items {
			o.pulled[[2]string{item.Kind, item.Key}] = item.Time != 0
		}
	}
	return nil
}
