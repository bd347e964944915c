package repo

import (
	"errors"
	"fmt"
	"time"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// Commit writes the record that plan fills in, unless it stays empty. No other
// change comes between what plan reads and the record. The first record raises
// a store of an earlier format.
func (r *Repo) Commit(plan func(*journal.Record) error) error {
	return r.exclusively(func() error {
		record, err := r.nextRecord()
		if err != nil {
			return err
		}
		if err = plan(record); err == nil {
			err = r.write(record)
		}
		if err != nil {
			r.withdraw(record)
		} else if !record.IsEmpty() {
			r.compactIfLong()
		}
		return err
	})
}

// RemoveItems removes items in order, in several records if they are many.
func (r *Repo) RemoveItems(items []journal.Item) error {
	for atOnce := 512; len(items) > 0; {
		some := items[:min(atOnce, len(items))]
		err := r.Commit(func(record *journal.Record) error {
			record.Removed = some
			return nil
		})
		if disk.IsFull(err) && len(some) > 16 {
			atOnce = 16
			continue
		} else if err != nil {
			return err
		}
		items = items[len(some):]
	}
	return nil
}

func (r *Repo) nextRecord() (*journal.Record, error) {
	if err := r.catchUp(true); err != nil {
		return nil, err
	}
	number := r.current.Load().Applied + 1
	hasSuccessor, err := r.Disk.Exists(journal.Path(number + 1))
	if err == nil && !hasSuccessor && !r.hasListedJournal {
		// A copy that was made during a compaction may have an index that ends before a wide gap.
		var files journal.Listing
		files, err = journal.List(r.Disk)
		hasSuccessor = files.Last() > number
	}
	if err != nil {
		return nil, err
	}
	if hasSuccessor {
		return nil, fmt.Errorf("%s is missing: run `tensorfs reindex`", journal.Path(number))
	}
	r.hasListedJournal = true
	return &journal.Record{Number: number, Time: time.Now().Unix()}, nil
}

func (r *Repo) write(record *journal.Record) error {
	if record.IsEmpty() {
		// The caller will report as done what another process may not have synced.
		return r.Disk.Sync(journal.Dir)
	}
	encoded, err := record.Encode()
	if err != nil {
		return err
	}
	if len(encoded) > tables.MaxRecordSize {
		return fmt.Errorf("a record of %d bytes is too long for the journal: change or keep fewer names and items", len(encoded))
	}
	// A record that makes room is valid in every format, so a full disk need not stop it.
	if err := r.raise(); err != nil && (!disk.IsFull(err) || !makesRoom(record)) {
		return err
	}
	unlock, err := r.share(recordSlots + int64(record.Number))
	if err != nil {
		return err
	}
	defer unlock()
	write := func() error { return journal.Write(r.Disk, record.Number, encoded) }
	if makesRoom(record) {
		err = r.withReserve(write)
	} else if err = write(); err == nil {
		r.keepReserve()
	}
	if err != nil {
		return err
	}
	err = r.catchUp(true)
	if err != nil && errors.Is(err, r.ctx.Err()) {
		return r.catchUp(false) // the change is made, and the next command will apply it on disk
	}
	return err
}

// makesRoom reports whether record is a step of rm or gc.
func makesRoom(record *journal.Record) bool {
	if record.Rollup != nil {
		return false
	}
	return len(record.Replaced) > 0 || len(record.Packs)+len(record.Items)+len(record.Layouts()) == 0
}

// withdraw frees the packs of a record that was not written, as the disk may be full.
func (r *Repo) withdraw(record *journal.Record) {
	if written, err := r.Disk.Exists(journal.Path(record.Number)); written || err != nil {
		return
	}
	for _, name := range record.Packs {
		_ = pack.Remove(r.Disk, name) // or gc will
	}
}
