package repo

import (
	"slices"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// readRecords passes the sound records from first to last to use. It returns
// those that are lost, and that no later rollup makes up for.
func readRecords(d *disk.Disk, files journal.Listing, first, last uint64, use func(*journal.Record, []byte) error) (lost []uint64, err error) {
	for number := range files.Between(first, last) {
		record, encoded, err := journal.Read(d, number)
		if journal.IsLost(err) {
			lost = append(lost, number)
			continue
		} else if err != nil {
			return nil, err
		}
		if record.Rollup != nil {
			lost = nil
		}
		if err := use(record, encoded); err != nil {
			return nil, err
		}
	}
	return lost, nil
}

// foldJournal works out from the records the state that an index has come to.
func (r *Repo) foldJournal(state tables.State) (fold *tables.Fold, lost []uint64, err error) {
	files, err := journal.List(r.Disk)
	if err != nil {
		return nil, nil, err
	}
	fold = tables.NewFold()
	lost, err = readRecords(r.Disk, files, max(1, state.Rollup), state.Applied, func(record *journal.Record, _ []byte) error {
		fold.Apply(record)
		return nil
	})
	return fold, lost, err
}

// betweenRollups runs read on the latest state, and again if a compaction may have deleted records under it.
func (r *Repo) betweenRollups(read func(tables.State) error) error {
	for {
		before, err := r.Refresh()
		if err == nil {
			err = read(before)
		}
		if err != nil {
			return err
		}
		if after, err := r.Refresh(); after.Rollup == before.Rollup || err != nil {
			return err
		}
	}
}

// LostRecords reads the journal from its last rollup on, and lists the files that are damaged or missing.
func (r *Repo) LostRecords() (lost []string, err error) {
	err = r.betweenRollups(func(state tables.State) error {
		files, err := journal.List(r.Disk)
		if err != nil {
			return err
		}
		lost = nil
		check := func(path string, number uint64) error {
			_, _, err := journal.ReadFile(r.Disk, path, number)
			if journal.IsLost(err) {
				lost, err = append(lost, path), nil
			}
			return err
		}
		for number := range files.Between(max(1, state.Rollup), max(files.Last(), state.Applied)) {
			if err := check(journal.Path(number), number); err != nil {
				return err
			}
		}
		// A rollup may lack its copy for as long as the records before it are there.
		if n := state.Rollup; n > 0 && (slices.Contains(files.Copied, n) || !slices.Contains(files.Records, n-1)) {
			return check(journal.CopyPath(n), n)
		}
		return nil
	})
	return lost, err
}

// NewPacksSince returns the packs that were written after the last record that
// came to hold any of layouts, and of whose objects the store had none before.
func (r *Repo) NewPacksSince(layouts []object.ID) (map[pack.Name]bool, error) {
	var sources journal.Provenance
	var lost []uint64
	err := r.betweenRollups(func(state tables.State) error {
		fold, missed, err := r.foldJournal(state)
		if err == nil {
			sources, lost = fold.Provenance(), missed
		}
		return err
	})
	if err != nil {
		return nil, err
	} else if len(lost) > 0 {
		return nil, errLost(lost[0])
	}
	var since uint64
	for _, layout := range layouts {
		held := sources.Layouts[layout].Held
		if held == 0 {
			return nil, nil
		}
		since = max(since, held)
	}
	packs := map[pack.Name]bool{}
	for name, source := range sources.Packs {
		packs[name] = source.AllNew && source.Record > since
	}
	return packs, nil
}

// isLast reports whether the journal has nothing after a record. Mostly that costs two stats.
func (r *Repo) isLast(number uint64) (bool, error) {
	if behind, err := r.Disk.Exists(journal.Path(number + 1)); behind || err != nil {
		return false, err
	}
	if kept, err := r.Disk.Exists(journal.Path(number)); kept || err != nil {
		return kept, err
	}
	files, err := journal.List(r.Disk) // a compaction may have deleted both
	return err == nil && files.Last() <= number, err
}
