package batch

import (
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// Edit is an atomic change to catalogues. Removals, which need only Kind and Key, come first.
type Edit struct {
	Remove, Set []tables.Item
}

// CommitItems commits the batch's packs together with the edit that plan returns.
func (b *Batch) CommitItems(plan func() (Edit, error)) error {
	return b.Commit(func(record *journal.Record) error {
		edit, err := plan()
		if err != nil {
			return err
		}
		for _, item := range edit.Remove {
			if err := tables.CheckItemKey(item.Kind, item.Key); err != nil {
				return err
			}
			record.Removed = append(record.Removed, journal.Item{Kind: item.Kind, Key: item.Key})
		}
		for _, item := range edit.Set {
			if err := b.checkItem(item); err != nil {
				return err
			}
			record.Items = append(record.Items, journal.Item{Kind: item.Kind, Key: item.Key, Value: item.Value, Layouts: item.Layouts})
		}
		return nil
	})
}

func (b *Batch) checkItem(item tables.Item) error {
	if err := tables.CheckItemKey(item.Kind, item.Key); err != nil {
		return err
	}
	for _, layout := range item.Layouts {
		if err := b.checkHoldable(layout); err != nil {
			return err
		}
	}
	return nil
}

// checkHoldable refuses a layout that gc has taken since the caller learnt of it.
func (b *Batch) checkHoldable(layout object.ID) error {
	key := object.LayoutKey(layout)
	if _, claimed := b.claimed[key]; claimed {
		return nil
	}
	if held, err := b.repo.Indexed.IsHeld(layout); held || err != nil {
		return err
	}
	return b.repo.CheckWhole(key)
}
