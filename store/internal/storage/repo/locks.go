package repo

import (
	"context"
	"sync"

	"tensorfs/store/internal/sys/lock"
)

// The slots of the lock file. Pins, staging directories and records have a range each.
const (
	// gcSlot is shared by whoever relies on objects that no name holds yet.
	gcSlot = iota
	// commitSlot is held to write a journal record or to apply one.
	commitSlot
	// collectSlot is held for all of a gc or reindex, of which only one may run.
	collectSlot
	// backupSlot is held to write to the backup, or to evict.
	backupSlot
	// tendSlot is shared by the processes that keep the backup current, and fetchSlot by those that fetch from it.
	tendSlot
	fetchSlot

	slotRange    = lock.Range
	pinSlots     = 1 * slotRange
	stagingSlots = 2 * slotRange
	// recordSlots plus a record's number is held from before the record is written until it is applied.
	recordSlots = 3 * slotRange
)

// Until returns the same store, except that its waits for other processes end with ctx.
func (r *Repo) Until(ctx context.Context) *Repo { return &Repo{r.shared, ctx, r.onDisk.Until(ctx)} }

// Context returns the context with which waits for other processes end.
func (r *Repo) Context() context.Context { return r.ctx }

// share takes a slot that nobody ever takes exclusively.
func (r *Repo) share(slot int64) (unlock func(), err error) {
	holder, err := r.slots.Open()
	if err != nil {
		return nil, err
	}
	if err := holder.Share(slot); err != nil {
		holder.Close()
		return nil, err
	}
	return holder.Close, nil
}

// heldSlots lists the slots in [from, to) that anyone shares.
func (r *Repo) heldSlots(from, to int64) ([]int64, error) {
	holder, err := r.slots.Open()
	if err != nil {
		return nil, err
	}
	defer holder.Close()
	return holder.Held(from, to)
}

// LockToWrite prepares the store, and keeps gc from deleting until unlock is called.
func (r *Repo) LockToWrite() (unlock func(), err error) { return r.prepareAndLock(gcSlot, lock.Shared) }

// LockToCollect prepares the store, and keeps away every other gc and reindex.
func (r *Repo) LockToCollect() (unlock func(), err error) {
	return r.prepareAndLock(collectSlot, lock.Exclusive)
}

// LockToDelete waits until nobody relies on objects that no name holds. Nobody
// can start to until unlock is called. The caller has called LockToCollect.
func (r *Repo) LockToDelete() (unlock func(), err error) {
	return r.prepareAndLock(gcSlot, lock.Exclusive)
}

func (r *Repo) prepareAndLock(slot int64, mode lock.Mode) (unlock func(), err error) {
	if err := r.Prepare(); err != nil {
		return nil, err
	}
	holder, err := r.slots.Acquire(r.ctx, slot, mode)
	if err != nil {
		return nil, err
	}
	return sync.OnceFunc(holder.Close), nil
}

// WithoutGC runs fn, on a fresh index, while no gc deletes. It needs no write access.
func (r *Repo) WithoutGC(fn func() error) error {
	holder, err := r.slots.Acquire(r.ctx, gcSlot, lock.Shared)
	if err != nil {
		return err
	}
	defer holder.Close()
	if _, err := r.Refresh(); err != nil {
		return err
	}
	return fn()
}

// exclusively runs fn while nobody else commits. It refuses a store that a
// newer program has raised since this one opened it.
func (r *Repo) exclusively(fn func() error) error {
	if r.isRebuilt {
		return errIsRebuilt
	}
	unlock, err := r.lockToCommit()
	if err != nil {
		return err
	}
	defer unlock()
	if err := r.readFormat(); err != nil {
		return err
	}
	return fn()
}

func (r *Repo) lockToCommit() (unlock func(), err error) {
	if !r.committing.TryAcquire(1) { // unlike Acquire, it succeeds after ctx has ended
		if err := r.committing.Acquire(r.ctx, 1); err != nil {
			return nil, err
		}
	}
	holder, err := r.slots.Acquire(r.ctx, commitSlot, lock.Exclusive)
	if err != nil {
		r.committing.Release(1)
		return nil, err
	}
	return func() {
		holder.Close()
		r.committing.Release(1)
	}, nil
}
