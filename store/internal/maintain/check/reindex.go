package check

import (
	"fmt"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
)

// Reindexed is the result of Reindex.
type Reindexed struct {
	Records uint64 `json:"records"`
	Packs   int    `json:"packs"`
	// Problems say what was damaged or incomplete, and what became of it.
	Problems []string `json:"problems"`
	// Incomplete is set if a version has been skipped, or a record is lost for good.
	Incomplete bool `json:"incomplete"`
}

// Reindex builds the index anew. If a record is lost for good, whatever it may have held is held again.
func Reindex(r *repo.Repo) (Reindexed, error) {
	if err := r.MustExist(); err != nil {
		return Reindexed{}, err
	}
	done, err := r.LockToCollect()
	if err != nil {
		return Reindexed{}, err
	}
	defer done()
	unlock, err := r.LockToDelete()
	if err != nil {
		return Reindexed{}, err
	}
	defer unlock()
	rebuilt, err := r.RebuildIndex()
	result := Reindexed{rebuilt.Records, rebuilt.Packs, rebuilt.Problems, rebuilt.Skipped > 0 || len(rebuilt.Lost) > 0}
	if err != nil {
		return result, err
	}
	// A record, even an empty one, makes every mount look again.
	err = r.Commit(func(record *journal.Record) error {
		record.Reindexed, record.Items = true, rebuilt.Revived
		if len(rebuilt.Lost) == 0 {
			return nil
		}
		return nameOrphans(r, record, &result)
	})
	if disk.IsFull(err) && len(rebuilt.Lost) == 0 {
		return result, nil
	} else if err != nil {
		return result, err
	}
	return result, r.CloseGaps(rebuilt.Lost)
}

// nameOrphans keeps from gc whatever a lost record may have named.
func nameOrphans(r *repo.Repo, record *journal.Record, result *Reindexed) error {
	dir, err := dirForOrphans(r)
	if err != nil {
		return err
	}
	load := r.Reader().Load
	var folders lostFolders
	for entry, err := range r.Indexed.Objects(object.KindLayout, nil) {
		if err != nil {
			return err
		}
		if held, err := r.Indexed.IsHeld(entry.Key.ID); err != nil {
			return err
		} else if held {
			continue
		}
		listing, err := read.LoadListing(load, entry.Key.ID)
		if chunks.IsLost(err) {
			continue
		} else if err != nil {
			return err
		}
		if listing.Private { // a name would show it to everyone who can read a mount
			if err := folders.note(load, listing); err != nil {
				return err
			}
			continue
		}
		name := dir + "/" + listing.Layout.Short()
		if _, err := names.Plan(r, record, name, load, names.Show(listing.Summary())); err != nil {
			return err
		}
		result.Problems = append(result.Problems, fmt.Sprintf("snapshot %s had no name, and is now %s", listing.Snapshot.Short(), name))
	}
	return folders.keep(r, record, result)
}

// dirForOrphans returns a prefix that is not a name itself.
func dirForOrphans(r *repo.Repo) (string, error) {
	for dir := "recovered"; ; dir += "_" {
		if h, err := r.Indexed.History(dir); len(h.Versions) == 0 {
			return dir, err
		}
	}
}
