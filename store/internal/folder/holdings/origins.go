package holdings

import (
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/tables"
)

// Origins knows which items a store has pulled. Only the journal says so.
type Origins struct {
	// read is the last record that pulled takes into account.
	read   uint64
	pulled map[[2]string]bool
}

// NewOrigins reads nothing until it is asked.
func NewOrigins() *Origins { return &Origins{pulled: map[[2]string]bool{}} }

// IsOwn reports whether the store has itself set an item that index has, rather than pulled it.
func (o *Origins) IsOwn(index tables.Reader, held tables.Item) (bool, error) {
	if held.Kind == "" {
		return false, nil
	}
	err := o.catchUp(index)
	return !o.pulled[[2]string{held.Kind, held.Key}], err
}

// OwnFolders returns the folders that have been adopted with the store of index.
func (o *Origins) OwnFolders(index tables.Reader) (own []*Folder, err error) {
	folders, err := List(index)
	if err != nil {
		return nil, err
	}
	for _, f := range folders {
		if isOwn, err := o.IsOwn(index, f.Root); err != nil {
			return nil, err
		} else if isOwn {
			own = append(own, f)
		}
	}
	return own, nil
}

func (o *Origins) catchUp(index tables.Reader) error {
	state, err := index.State()
	if err != nil {
		return err
	}
	// A rollup says what the records before it did, and those are gone.
	for o.read = max(o.read+1, state.Rollup) - 1; o.read < state.Applied; o.read++ {
		encoded, err := index.RecordCopy(o.read + 1)
		if err != nil {
			return err
		}
		record, err := journal.Decode(o.read+1, encoded)
		if err != nil { // it may have set any of them
			clear(o.pulled)
			continue
		}
		for item, isPulled := range record.Origins() {
			o.pulled[[2]string{item.Kind, item.Key}] = isPulled
		}
	}
	if now, err := index.State(); now.Rollup == state.Rollup || err != nil {
		return err
	}
	return o.catchUp(index) // some have gone meanwhile
}
