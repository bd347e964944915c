package repo

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

const (
	// fewRecords are not worth a rollup, even when one is asked for.
	fewRecords = 24
	// A rollup comes by itself after manyRecords, and one more for each bytesPerRecord of the last one.
	// Its two copies then cost no more than the disk blocks of the records between.
	manyRecords    = 256
	bytesPerRecord = blockSize / 2
	// copyTime is how long records outlast their rollup, for a backup that is copying the store file by file.
	copyTime = 6 * time.Hour
)

// CompactJournal writes a rollup, and at once deletes the records before it. On a full
// disk it does what it can. The caller has called LockToCollect, since a gc needs the newest records.
func (r *Repo) CompactJournal() error {
	err := r.exclusively(func() error {
		if err := r.catchUp(true); err != nil {
			return err
		}
		if at := r.current.Load(); at.Applied-at.Rollup > fewRecords && !at.index.IsInMemory() {
			if err := r.writeRollup(nil); err != nil {
				return err
			}
		}
		return r.deleteRecords(0)
	})
	if disk.IsFull(err) {
		return nil
	}
	return err
}

// compactIfLong follows a commit, which has succeeded whatever happens here. After a failure the next try is as far off as this one was.
func (r *Repo) compactIfLong() {
	at := r.current.Load()
	if (at.Applied-at.Rollup)%(manyRecords+at.RollupSize/bytesPerRecord) != 0 || at.index.IsInMemory() {
		return
	}
	err := r.writeRollup(nil)
	if err == nil {
		err = r.deleteOldRecords()
	}
	if err != nil && !disk.IsFull(err) && r.ctx.Err() == nil {
		slog.Warn("the journal was not compacted: " + err.Error())
	}
}

// deleteOldRecords leaves them for next time while a gc runs.
func (r *Repo) deleteOldRecords() error {
	noGC, err := r.slots.Try(collectSlot, lock.Exclusive)
	if noGC == nil {
		return err
	}
	defer noGC.Close()
	return r.deleteRecords(copyTime)
}

// CloseGaps writes a rollup that does without lost records, and keeps their remains.
func (r *Repo) CloseGaps(lost []uint64) error {
	if len(lost) == 0 {
		return nil
	}
	return r.exclusively(func() error {
		for _, number := range lost {
			for _, path := range []string{journal.Path(number), journal.CopyPath(number)} {
				if err := r.Disk.Rename(path, path+".damaged"); err != nil && !errors.Is(err, fs.ErrNotExist) {
					return err
				}
			}
		}
		return r.writeRollup(lost)
	})
}

// writeRollup sums up the records, not the index, which may have skipped versions. It fails
// if any is lost that is not in a gap that has been given up. The caller holds the commit lock.
func (r *Repo) writeRollup(givenUp []uint64) error {
	record, err := r.nextRecord()
	if err != nil {
		return err
	}
	number := record.Number
	fold, lost, err := r.foldJournal(r.current.Load().State)
	if err != nil {
		return err
	}
	for _, number := range lost {
		if !slices.Contains(givenUp, number) {
			return errLost(number)
		}
	}
	packs, err := pack.List(r.Disk)
	if err != nil {
		return err
	}
	record.Rollup = fold.Rollup(setOf(packs))
	if record.Rollup.Earlier, err = r.standIns(); err != nil {
		return err
	}
	if err := r.write(record); err != nil {
		return err
	}
	_, err = journal.KeepTwice(r.Disk, number)
	return err
}

func errLost(number uint64) error {
	return fmt.Errorf("%s is damaged or missing: %w", journal.Path(number), errNeedsReindex)
}

func setOf(packs []pack.Name) map[pack.Name]bool {
	set := map[pack.Name]bool{}
	for _, name := range packs {
		set[name] = true
	}
	return set
}

// standIns returns what the index has in the place of skipped items.
func (r *Repo) standIns() (items []journal.Item, err error) {
	for skipped, err := range r.Indexed.Skipped() {
		var item tables.Item
		if err == nil && skipped.IsItem() {
			item, err = r.Indexed.Item(skipped.Item())
		}
		if err != nil {
			return nil, err
		}
		if item.Kind != "" {
			items = append(items, journal.Item{Kind: item.Kind, Key: item.Key, Value: item.Value, Layouts: item.Layouts, Time: item.Time.Unix()})
		}
	}
	return items, nil
}

// deleteRecords deletes those before the newest rollup that has been there for wait, and that the index on disk has.
func (r *Repo) deleteRecords(wait time.Duration) error {
	at := r.current.Load()
	if at.Rollup == 0 || at.index.IsInMemory() {
		return nil
	}
	files, err := journal.List(r.Disk)
	if err != nil {
		return err
	}
	// The writer of the last rollup may have died before it made the copy.
	for _, number := range slices.Backward(append(slices.Clone(files.Copied), at.Rollup)) {
		info, err := r.Disk.Stat(journal.Path(number))
		if errors.Is(err, fs.ErrNotExist) || err == nil && wait > 0 && time.Since(info.ModTime()) < wait {
			continue
		} else if err != nil || len(files.Records) == 0 || number <= files.Records[0] {
			return err
		}
		if _, err := journal.KeepTwice(r.Disk, number); err != nil {
			return err
		}
		return files.RemoveBefore(r.Disk, number)
	}
	return nil
}
