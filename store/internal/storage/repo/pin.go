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

// pins keeps gc from the layouts and spans that this process has open. A
// pin is a shared lock on the slot that the ID's first seven bytes select.
type pins struct {
	mu     sync.Mutex
	holder *lock.Holder
	slots  map[int64]*pin
	// lastLayout is the layout in which checkSpanIsHeld last found a span.
	lastLayout atomic.Pointer[object.ID]

	// keeper, if set, has the holder's files as well.
	keeper     PinKeeper
	stopKeeper []func()
	// isInheriting is set while the pins of a dead process are taken again.
	isInheriting bool
}

// PinKeeper has another process hold a file, until drop is called.
type PinKeeper func(fd int) (drop func())

// KeepPins has the pins outlast this process. Until inherited is called,
// one that another process has counts as safe, since that may be the last one's keeper.
func (r *Repo) KeepPins(keeper PinKeeper) (inherited func()) {
	p := &r.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keeper, p.isInheriting = keeper, true
	p.keepHolder()
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.isInheriting = false
	}
}

type pin struct {
	count int
	// safe is set once it is known that no gc has overlooked the pin.
	safe atomic.Bool
}

func pinSlot(id object.ID) int64 { return pinSlots + int64(binary.BigEndian.Uint64(id[:])>>8) }

// pinnedPrefix reverses pinSlot as far as it can be.
func pinnedPrefix(slot int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(slot))[1:] }

func (p *pins) acquire(slots lock.Slots, slot int64) (_ *pin, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holder == nil {
		if err := p.openHolder(slots); err != nil {
			return nil, err
		}
	}
	if p.slots[slot] == nil {
		if err := p.holder.Share(slot); err != nil {
			return nil, err
		}
		p.slots[slot] = &pin{}
		if p.isInheriting {
			others, _ := p.holder.Held(slot, slot+1) // or it is checked like any other
			p.slots[slot].safe.Store(len(others) > 0)
		}
	}
	p.slots[slot].count++
	return p.slots[slot], nil
}

func (p *pins) openHolder(slots lock.Slots) (err error) {
	if p.holder, err = slots.Open(); err != nil {
		return err
	}
	p.slots = map[int64]*pin{}
	p.keepHolder()
	return nil
}

func (p *pins) keepHolder() {
	if p.keeper == nil || p.holder == nil {
		return
	}
	for _, fd := range p.holder.Descriptors() {
		p.stopKeeper = append(p.stopKeeper, p.keeper(fd))
	}
}

func (p *pins) closeHolder() {
	p.holder.Close()
	for _, drop := range p.stopKeeper {
		drop()
	}
	p.holder, p.slots, p.stopKeeper = nil, nil, nil
}

func (p *pins) unpin(slot int64, held *pin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.slots[slot] != held { // the store has been closed
		return
	}
	if held.count--; held.count > 0 {
		return
	}
	delete(p.slots, slot)
	_ = p.holder.Unshare(slot) // a pin that lingers only delays gc
	if len(p.slots) == 0 && !p.holder.HasFile() {
		p.closeHolder()
	}
}

func (p *pins) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holder != nil {
		p.closeHolder()
	}
}

// Pin keeps a layout or span, and all that it refers to, until unpin is
// called. It does not wait for a running gc: what that may be about to take
// counts as taken.
func (r *Repo) Pin(key object.Key) (unpin func(), err error) {
	slot := pinSlot(key.ID)
	held, err := r.pins.acquire(r.slots, slot)
	if err != nil {
		return nil, err
	}
	unpin = func() { r.pins.unpin(slot, held) }
	if _, err = r.Refresh(); err == nil && !held.safe.Load() {
		err = r.checkSafe(key)
	}
	if err != nil {
		unpin()
		return nil, err
	}
	held.safe.Store(true)
	return unpin, nil
}

// checkSafe fails if a gc that has not seen the new pin on key has taken any of it, or still may.
func (r *Repo) checkSafe(key object.Key) error {
	// gc reads the holds before the pins. So if something holds key now, any
	// gc that comes to think it dead will see the pin.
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
	return r.checkSpanIsHeld(key)
}

// checkSpanIsHeld fails unless a span is part of a layout that something holds.
func (r *Repo) checkSpanIsHeld(span object.Key) error {
	load := chunks.Loader(r.NewCached().Load)
	prefixes := [][]byte{nil}
	if last := r.pins.lastLayout.Load(); last != nil { // a model's tensors are mostly opened together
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
				r.pins.lastLayout.Store(&hold.Layout)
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

// PinnedKeys lists the layouts and spans that any process has pinned.
func (r *Repo) PinnedKeys() (keys []object.Key, err error) {
	slots, err := r.heldSlots(pinSlots, pinSlots+slotRange)
	if err != nil {
		return nil, err
	}
	for _, slot := range slots {
		for _, kind := range []object.Kind{object.KindLayout, object.KindSpan} {
			for entry, err := range r.Indexed.Objects(kind, pinnedPrefix(slot)) {
				if err != nil {
					return nil, err
				}
				keys = append(keys, entry.Key)
			}
		}
	}
	return keys, nil
}
