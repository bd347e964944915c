package repo

import (
	"errors"
	"fmt"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// RebuildIndex replaces the index with one built from the journal and the
// packs. It first mends damaged records from the old index where it can.
func (r *Repo) RebuildIndex() (result Rebuilt, err error) {
	err = r.exclusively(func() error {
		mended, err := r.mendJournal()
		if err != nil {
			return err
		}
		result, err = r.replaceIndex(r.onDisk, func(Rebuilt) error { return nil })
		result.Problems = append(mended, result.Problems...)
		if err != nil {
			return err
		}
		if err := r.catchUp(true); err != nil {
			return err
		}
		if number := r.current.Load().Rollup; number > 0 {
			mended, err = journal.KeepTwice(r.Disk, number)
			for _, path := range mended {
				result.Problems = append(result.Problems, path+" was damaged or missing, and is restored from its other copy")
			}
		}
		return err
	})
	return result, err
}

// rebuildUnusable replaces an index that is missing or overtaken, unless that needs the user's attention.
func (r *Repo) rebuildUnusable(cause error) (*position, error) {
	if errors.Is(cause, tables.ErrMissing) {
		cause = errors.New(tables.File + " is missing")
	}
	_, err := r.replaceIndex(nil, func(result Rebuilt) error {
		if len(result.Problems) > 0 {
			return fmt.Errorf("%s, and %s: %w", cause.Error(), result.Problems[0], errNeedsReindex)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return r.replay(r.onDisk, true)
}

// replaceIndex rebuilds the index on disk, if accept agrees. The caller holds the commit lock.
func (r *Repo) replaceIndex(old *tables.Index, accept func(Rebuilt) error) (result Rebuilt, err error) {
	if err := r.makeDirs(); err != nil {
		return result, err
	}
	// A killed process may have left records and packs unsynced, and later adds will rely on them.
	for _, dir := range []string{pack.Dir, journal.Dir} {
		if err := r.Disk.Sync(dir); err != nil {
			return result, err
		}
	}
	staging, err := r.NewStaging()
	if err != nil {
		return result, err
	}
	defer staging.Close()
	temp := staging.Dir + "/" + tables.File
	if err := r.Disk.Touch(temp); err != nil {
		return result, err
	}
	result, err = buildIndex(r.Disk, tables.OpenUnsynced(r.Disk, temp), old)
	if err != nil {
		return result, err
	}
	if err := accept(result); err != nil {
		return result, err
	}
	return result, r.installIndex(temp)
}

func (r *Repo) installIndex(temp string) error {
	if err := r.Disk.Sync(temp); err != nil {
		return err
	}
	if err := r.Disk.Rename(temp, tables.File); err != nil {
		return err
	}
	r.dropMemory()
	return r.Disk.Sync(".")
}

// mendJournal restores damaged and missing records from the copies in the old index.
func (r *Repo) mendJournal() (mended []string, err error) {
	state, err := r.onDisk.State()
	if tables.IsUnusable(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	files, err := journal.List(r.Disk)
	if err != nil {
		return nil, err
	}
	first, err := files.Start(r.Disk)
	if err != nil && !journal.NeedsMending(err) {
		return nil, err
	}
	for number := max(first, state.Rollup); number <= state.Applied; number++ {
		if _, _, err := journal.Read(r.Disk, number); err == nil {
			continue
		} else if !journal.NeedsMending(err) {
			return nil, err
		}
		encoded, err := r.onDisk.RecordCopy(number)
		if err != nil && !tables.IsUnusable(err) {
			return nil, err
		}
		if _, err := journal.Decode(number, encoded); err != nil {
			continue
		}
		if err := journal.Write(r.Disk, number, encoded); err != nil {
			return nil, err
		}
		mended = append(mended, journal.Path(number)+" was damaged or missing, and is restored from the old index")
	}
	return mended, nil
}
