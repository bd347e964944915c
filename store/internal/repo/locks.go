package repo

import (
	"errors"
	"io/fs"

	"tensorfs/store/internal/lock"
)

// The slots of the lock file. Leases and staging directories have a range each.
const (
	// gcSlot is shared by whoever relies on objects that no name holds yet.
	gcSlot = iota
	// commitSlot is held to write a journal record or to apply one.
	commitSlot

	slotRange    = 1 << 56
	leaseSlots   = 1 * slotRange
	stagingSlots = 2 * slotRange
)

func (r *Repo) lock(slot int64, mode lock.Mode) (release func(), err error) {
	return lock.Acquire(r.Disk.Path(lockFile), slot, mode)
}

// heldSlots lists the slots in [from, to) that anyone has locked.
func (r *Repo) heldSlots(from, to int64) ([]int64, error) {
	file, err := lock.Open(r.Disk.Path(lockFile), lock.Shared)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return file.Held(from, to)
}

// LockToWrite prepares the store, and keeps gc away until release is called.
func (r *Repo) LockToWrite() (release func(), err error) {
	if err := r.Prepare(); err != nil {
		return nil, err
	}
	return r.lock(gcSlot, lock.Shared)
}

// LockToDelete prepares the store, and waits until nobody relies on objects
// that no name holds. Nobody can start to until release is called.
func (r *Repo) LockToDelete() (release func(), err error) {
	if err := r.Prepare(); err != nil {
		return nil, err
	}
	return r.lock(gcSlot, lock.Exclusive)
}

// WithoutGC runs fn, on a fresh index, while no gc does. It needs no write access.
func (r *Repo) WithoutGC(fn func() error) error {
	release, err := r.lock(gcSlot, lock.Shared)
	if err == nil {
		defer release()
	} else if !errors.Is(err, fs.ErrNotExist) { // without a lock file nobody is writing
		return err
	}
	if _, err := r.Refresh(); err != nil {
		return err
	}
	return fn()
}

// Exclusively runs fn while nobody else commits. It refuses a store that a
// newer program has raised since this one opened it.
func (r *Repo) Exclusively(fn func() error) error {
	r.replaying.Lock()
	defer r.replaying.Unlock()
	release, err := r.lock(commitSlot, lock.Exclusive)
	if err != nil {
		return err
	}
	defer release()
	if err := r.readFormat(); err != nil {
		return err
	}
	return fn()
}
