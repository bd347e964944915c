package add

import (
	"errors"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

func (a *adder) dropDamagedCopies(b *batch.Batch, version journal.Version) error {
	if a.options.DryRun {
		return nil
	}
	snapshot, err := chunks.Loader(b.Reader().Load).Snapshot(version.Snapshot)
	if err != nil {
		return err
	}
	dropped, err := DropDamagedCopies(a.repo, snapshot)
	for _, entry := range dropped {
		b.Healed.Add(1)
		a.result.Notices = append(a.result.Notices, "dropped the damaged warm copy of "+entry.Path+": `tensorfs warm "+a.name+"` makes a new one")
	}
	return err
}

// DropDamagedCopies removes the warm copies of entries that have wrong bytes,
// and returns those entries.
func DropDamagedCopies(r *repo.Repo, entries object.Snapshot) (dropped object.Snapshot, err error) {
	if exists, err := r.Disk.Exists(repo.WarmDir); !exists {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsFile() {
			continue
		}
		if err := warm.Check(r, entry); errors.Is(err, chunks.ErrDamaged) {
			dropped = append(dropped, entry)
		} else if err != nil {
			return nil, err
		}
	}
	if len(dropped) == 0 {
		return nil, nil
	}
	if _, err := warm.Drop(r, &read.Listing{Entries: dropped}); err != nil {
		return nil, err
	}
	return dropped, r.Disk.Sync(repo.WarmDir)
}
