package repo

import (
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/lock"
)

// leases keeps gc from the layouts and spans that this process has open. A
// lease is a shared lock on the slot that the ID's first seven bytes select.
type leases struct {
	mu     sync.Mutex
	holder *lock.Holder
	slots  map[int64]*lease
	// lastHome is the layout in which findHome last found a span.
	lastHome atomic.Pointer[object.ID]
}

type lease struct {
	count int
	// safe is set once it is known that no gc has overlooked the lease.
	safe atomic.Bool
}

func leaseSlot(id object.ID) int64 { return leaseSlots + int64(binary.BigEndian.Uint64(id[:])>>8) }

// leasedPrefix reverses leaseSlot as far as it can be.
func leasedPrefix(slot int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(slot))[1:] }

func (l *leases) acquire(slots lock.Slots, slot int64) (_ *lease, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holder == nil {
		if l.holder, err = slots.Open(); err != nil {
			return nil, err
		}
		l.slots = map[int64]*lease{}
	}
	if l.slots[slot] == nil {
		if err := l.holder.Share(slot); err != nil {
			return nil, err
		}
		l.slots[slot] = &lease{}
	}
	l.slots[slot].count++
	return l.slots[slot], nil
}

func (l *leases) release(slot int64, held *lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.slots[slot] != held { // the store has been closed
		return
	}
	if held.count--; held.count > 0 {
		return
	}
	delete(l.slots, slot)
	_ = l.holder.Unshare(slot) // a lease that lingers only delays gc
	if len(l.slots) == 0 && !l.holder.HasFile() {
		l.holder.Close()
		l.holder = nil
	}
}

func (l *leases) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holder != nil {
		l.holder.Close()
		l.holder, l.slots = nil, nil
	}
}

// Pin keeps a layout or span, and all that it refers to, until release is
// called. It does not wait for a running gc: what that may be about to take
// counts as taken.
func (r *Repo) Pin(key object.Key) (release func(), err error) {
	slot := leaseSlot(key.ID)
	held, err := r.leases.acquire(r.slots, slot)
	if err != nil {
		return nil, err
	}
	release = func() { r.leases.release(slot, held) }
	if _, err = r.Refresh(); err == nil && !held.safe.Load() {
		err = r.checkSafe(key)
	}
	if err != nil {
		release()
		return nil, err
	}
	held.safe.Store(true)
	return release, nil
}

// checkSafe fails if a gc that has not seen the new lease on key has taken any of it, or still may.
func (r *Repo) checkSafe(key object.Key) error {
	// gc reads the holds before the leases. So if something holds key now, any
	// gc that comes to think it dead will see the lease.
	if held, err := r.Indexed.IsHeld(key.ID); held || err != nil {
		return err
	}
	noGC, err := r.slots.Try(gcSlot, lock.Shared)
	if err != nil {
		return err
	}
	if noGC != nil {
		defer noGC.Close()
		if _, err := r.Refresh(); err != nil {
			return err
		}
		return r.CheckWhole(key)
	}
	if key.Kind != object.KindSpan {
		return chunks.Collected(key)
	}
	return r.findHome(key)
}

// findHome fails unless a span is part of a layout that something holds.
func (r *Repo) findHome(span object.Key) error {
	load := chunks.Loader(r.NewCached().Load)
	prefixes := [][]byte{nil}
	if last := r.leases.lastHome.Load(); last != nil { // a model's tensors are mostly opened together
		prefixes = [][]byte{last[:], nil}
	}
	for _, prefix := range prefixes {
		for hold, err := range r.Indexed.Holds(prefix) {
			if err != nil {
				return err
			}
			layout, err := load.Layout(hold.Layout)
			if err != nil && !chunks.IsLost(err) {
				return err
			}
			if err == nil && hasSpan(layout, span.ID) {
				r.leases.lastHome.Store(&hold.Layout)
				return nil
			}
		}
	}
	return chunks.Collected(span)
}

func hasSpan(layout *object.Layout, id object.ID) bool {
	return slices.ContainsFunc(layout.Files, func(file object.FileLayout) bool {
		return slices.ContainsFunc(file.Spans, func(span object.Piece) bool { return span.ID == id })
	})
}

// CheckWhole fails with ErrNotFound if gc has taken any part of key.
func (r *Repo) CheckWhole(key object.Key) error {
	err := r.NewWalk().Visit(key)
	if chunks.IsLost(err) {
		return chunks.Collected(key)
	}
	return err
}

// PinnedKeys lists the layouts and spans that any process has a lease on.
func (r *Repo) PinnedKeys() (keys []object.Key, err error) {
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
