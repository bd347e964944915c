package repo

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"sync"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/lock"
	"tensorfs/store/internal/object"
)

// leases keeps gc from the layouts and spans that this process has open. A
// lease is a shared lock on the slot that the ID's first seven bytes select.
type leases struct {
	mu     sync.Mutex
	file   *lock.File
	counts map[int64]int
}

func leaseSlot(id object.ID) int64 { return leaseSlots + int64(binary.BigEndian.Uint64(id[:])>>8) }

// leasedPrefix reverses leaseSlot as far as it can be.
func leasedPrefix(slot int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(slot))[1:] }

func (l *leases) acquire(path string, slot int64) (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		if l.file, err = lock.Open(path, lock.Shared); err != nil {
			return err
		}
		l.counts = map[int64]int{}
	}
	if l.counts[slot] == 0 {
		if err := l.file.Lock(slot, lock.Shared); err != nil {
			return err
		}
	}
	l.counts[slot]++
	return nil
}

func (l *leases) release(slot int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		return
	}
	l.counts[slot]--
	if l.counts[slot] == 0 {
		delete(l.counts, slot)
		_ = l.file.Unlock(slot) // a lease that lingers only delays gc
	}
}

func (l *leases) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file != nil {
		l.file.Close()
		l.file = nil
	}
}

// Lease keeps a layout or span, and all that it refers to, until release is called.
func (r *Repo) Lease(key object.Key) (release func(), err error) {
	slot := leaseSlot(key.ID)
	err = r.leases.acquire(r.Disk.Path(lockFile), slot)
	if errors.Is(err, fs.ErrNotExist) {
		return func() {}, r.CheckWhole(key) // a copy that has lost its lock file, and has no writer
	} else if err != nil {
		return nil, err
	}
	release = func() { r.leases.release(slot) }
	// gc reads the holds before the leases. So if something holds key now, any
	// gc that comes to think it dead will see the lease.
	held, err := r.Latest.IsHeld(key.ID)
	if err == nil && !held {
		err = r.WithoutGC(func() error { return r.CheckWhole(key) })
	}
	if err != nil {
		release()
		return nil, err
	}
	return release, nil
}

// CheckWhole fails with ErrNotFound if gc has taken any part of key.
func (r *Repo) CheckWhole(key object.Key) error {
	err := r.NewWalk().Visit(key)
	if blobs.IsLost(err) {
		return blobs.Collected(key)
	}
	return err
}

// Leased lists the layouts and spans that any process has a lease on.
func (r *Repo) Leased() (keys []object.Key, err error) {
	slots, err := r.heldSlots(leaseSlots, leaseSlots+slotRange)
	if err != nil {
		return nil, err
	}
	for _, slot := range slots {
		for _, kind := range []object.Kind{object.KindLayout, object.KindSpan} {
			for entry, err := range r.Indexed.Objects(kind, leasedPrefix(slot)) {
				if err != nil {
					return nil, err
				}
				keys = append(keys, entry.Key)
			}
		}
	}
	return keys, nil
}
