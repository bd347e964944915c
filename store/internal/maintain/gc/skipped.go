package gc

import (
	"errors"
	"fmt"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// ErrSkipped is the damage of a version that Skipped lists.
var ErrSkipped = fmt.Errorf("a version that reindex skipped is %w, as a pack is missing", chunks.ErrDamaged)

// CureForSkipped says what to do about it.
const CureForSkipped = "restore the pack and run `tensorfs reindex`, or to give it up, `tensorfs gc --drop-skipped`"

// Skipped lists the versions that reindex has left out, and that have not been added again.
func Skipped(r *repo.Repo) ([]tables.Skipped, error) {
	missing, _, err := listSkipped(r)
	return missing, err
}

// listSkipped sorts what reindex has skipped into what is still missing, and what has been added again.
func listSkipped(r *repo.Repo) (missing, back []tables.Skipped, err error) {
	for skipped, err := range r.Latest.Skipped() {
		if err != nil {
			return nil, nil, err
		}
		_, err := chunks.LocatorOf(r.Indexed)(object.LayoutKey(skipped.Layout))
		switch {
		case errors.Is(err, chunks.ErrAbsent):
			missing = append(missing, skipped)
		case err != nil:
			return nil, nil, err
		default:
			back = append(back, skipped)
		}
	}
	return missing, back, nil
}

// keepSkipped keeps whatever a skipped version may need, as for a damaged one.
func (l *liveSet) keepSkipped() error {
	missing, _, err := listSkipped(l.repo)
	for _, skipped := range missing {
		l.broken = append(l.broken, brokenHold{Hold: skipped.Hold, cause: ErrSkipped})
	}
	return err
}

// settleSkipped forgets the skipped versions that have been added again, and with drop removes the others.
func settleSkipped(r *repo.Repo, drop bool) error {
	missing, settled, err := listSkipped(r)
	if err != nil {
		return err
	}
	if drop {
		// Without a record, the next reindex would skip them again.
		err := r.Commit(func(record *journal.Record) error {
			for _, skipped := range missing {
				if err := planRemoval(r, record, skipped); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		settled = append(settled, missing...)
	}
	for _, skipped := range settled {
		if err := r.Index().ForgetSkipped(skipped.Hold); err != nil {
			return err
		}
	}
	return nil
}

// planRemoval spares what has taken the skipped version's place since.
func planRemoval(r *repo.Repo, record *journal.Record, skipped tables.Skipped) error {
	if kind, key := skipped.Item(); skipped.IsItem() {
		item, err := r.Indexed.Item(kind, key)
		if item.Kind == "" {
			record.Removed = append(record.Removed, journal.Item{Kind: kind, Key: key})
		} else { // it may be an earlier state, which only the index has put back
			record.Items = append(record.Items, journal.Item{Kind: kind, Key: key, Value: item.Value, Layouts: item.Layouts})
		}
		return err
	}
	history, err := r.Indexed.History(skipped.String())
	if err != nil {
		return err
	}
	change := journal.NameChange{Name: skipped.String(), Remove: skipped.Snapshots, Times: history.Times}
	for _, version := range history.Versions {
		if slices.Contains(skipped.Snapshots, version.Snapshot) {
			change.Add = append(change.Add, version)
		}
	}
	record.Names = append(record.Names, change)
	return nil
}
