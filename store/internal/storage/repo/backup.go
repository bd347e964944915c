package repo

import (
	"errors"
	"fmt"
	"path/filepath"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// LockBackup keeps away everyone else who would write to the backup, or evict.
func (r *Repo) LockBackup() (unlock func(), err error) {
	return r.prepareAndLock(backupSlot, lock.Exclusive)
}

// MarkTended says, until unmark is called, that this process keeps the backup current.
func (r *Repo) MarkTended() (unmark func(), err error) { return r.share(tendSlot) }

// IsTended reports whether any process has called MarkTended.
func (r *Repo) IsTended() bool { return r.isShared(tendSlot) }

// IsFetching reports whether any process is fetching a pack.
func (r *Repo) IsFetching() bool { return r.isShared(fetchSlot) }

func (r *Repo) isShared(slot int64) bool {
	held, _ := r.heldSlots(slot, slot+1) // it is only a hint
	return len(held) > 0
}

func (r *Repo) newFetchStaging() (dir string, done func(), err error) {
	unmark, err := r.share(fetchSlot)
	if err != nil {
		return "", nil, err
	}
	staging, err := r.NewStaging()
	if err != nil {
		unmark()
		return "", nil, err
	}
	return staging.Dir, func() { staging.Close(); unmark() }, nil
}

// MakingRoom runs work while nobody commits, and again with the reserve for as long as the disk is full.
func (r *Repo) MakingRoom(work func() error) error {
	return r.exclusively(func() error {
		defer r.keepReserve()
		return r.withReserve(work)
	})
}

// recoveringFile keeps a directory that has part of a backup from being taken for an empty store.
const recoveringFile = link.Dir + "/recovering"

var errRecovering = errors.New("holds a recovery that has not finished: run `tensorfs recover` again")

// Recover makes a store in dir of the packs and records that fill writes. dir must
// hold no store, an empty one, or what an earlier call has left. hook may be nil.
func Recover(dir string, hook disk.Hook, fill func(*Repo) error) (*Repo, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	r := newRepo(&disk.Disk{Root: root, Hook: hook})
	if err := r.checkUnused(); err != nil {
		return nil, err
	}
	if err := r.makeRoot(); err != nil {
		return nil, err
	}
	unlock, err := r.lockToCommit()
	if err != nil {
		return nil, err
	}
	defer unlock()
	forget := func() error {
		return errors.Join(r.Disk.Remove(formatFile), r.Disk.Remove(tables.File), r.Disk.Sync("."))
	}
	for _, step := range []func() error{r.checkUnused, r.markRecovering, forget, func() error { return fill(r) }, r.writeFormat} {
		if err := step(); err != nil {
			r.Close() // a pack may still be on its way
			return nil, err
		}
	}
	return r, r.Disk.Remove(recoveringFile)
}

func (r *Repo) checkUnused() error {
	defer r.format.Store(0)
	if _, err := r.Exists(); errors.Is(err, errRecovering) {
		return nil
	} else if err != nil {
		return err
	}
	records, err := journal.List(r.Disk)
	if err != nil {
		return err
	}
	packs, err := pack.List(r.Disk)
	if len(records.Records)+len(packs) > 0 {
		// It may be that of a recovery which was killed before it had synced its last step.
		return errors.Join(fmt.Errorf("%s holds a store already: name another directory with --store", r.Dir()), r.Disk.Sync("."))
	}
	return err
}

func (r *Repo) markRecovering() error {
	if err := pack.MakeDir(r.Disk, link.Dir); err != nil {
		return err
	}
	if err := r.Disk.Touch(recoveringFile); err != nil {
		return err
	}
	return r.Disk.Sync(link.Dir)
}
