package add

import (
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
)

func (a *adder) dropDamagedCopies(b *batch.Batch, version journal.Version) error {
	if a.options.DryRun {
		return nil
	}
	snapshot, err := chunks.Loader(b.Reader().Load).Snapshot(version.Snapshot)
	if err != nil {
		return err
	}
	dropped, err := warm.DropDamaged(a.repo, snapshot)
	for _, entry := range dropped {
		b.Healed.Add(1)
		a.result.Notices = append(a.result.Notices, "dropped the damaged warm copy of "+entry.Path+": `tensorfs warm "+a.name+"` makes a new one")
	}
	return err
}

func (a *adder) makeRoom(input Input) {
	var size int64
	for _, entry := range input.Entries {
		size += entry.Size
	}
	warm.MakeRoom(a.repo, size+size/32)
}
