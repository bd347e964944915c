package lock

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// Range is the size of a range of slots. The first eight ranges are for Share.
// After them, each slot that is acquired has three in the directory.
const Range = 1 << 56

// The three ranges of a slot.
const (
	sharedMarks = iota
	exclusiveMarks
	claims
)

func rangeOf(slot, kind int64) int64 { return (8 + 3*slot + kind) * Range }

// A claim is a slot that tells when it lapses: Unix seconds above these random bits.
const claimBits = 20

func hasLapsed(claim int64) bool { return time.Now().Unix() >= claim%Range>>claimBits }

// firstPatience is how long a waiter's first claim lasts.
const firstPatience = 4 * time.Second

// waiter gets a slot without being starved, and without holding up others for long.
//
// It first lets the present holders finish, however long they take, while
// newcomers go ahead. Then it puts up a claim, and those who come later wait
// behind that. A claim lapses, because its waiter may be stopped or a new holder
// slow; the waiter then starts again, with twice the patience.
type waiter struct {
	slots Slots
	slot  int64
	mode  Mode
	// dir has the waiter's claim. Without a directory there is no queue.
	dir *File

	ahead    []int64 // the claims that came first
	holders  []int64 // the marks of those who may finish first
	claim    int64
	patience time.Duration
}

// Acquire waits for a small slot until ctx ends. One that is free is taken even then.
func (s Slots) Acquire(ctx context.Context, slot int64, mode Mode) (held *Holder, err error) {
	w := &waiter{slots: s, slot: slot, mode: mode}
	if w.dir, err = openIfPresent(s.Dir, Shared); err != nil {
		return nil, err
	} else if w.dir != nil {
		defer w.dir.Close()
	}
	if w.ahead, err = w.claims(); err != nil {
		return nil, err
	}
	err = wait(ctx, w.obstacles, func() (bool, error) {
		held, err = w.step()
		return held != nil, err
	})
	return held, err
}

// Try takes a small slot if it can be had now, whoever is waiting. Otherwise it returns nil.
func (s Slots) Try(slot int64, mode Mode) (*Holder, error) {
	h, err := s.open(mode)
	if err != nil {
		return nil, err
	}
	if taken, err := h.take(slot, mode); !taken || err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func (h *Holder) take(slot int64, mode Mode) (bool, error) {
	if h.file != nil {
		if taken, err := h.file.TryLock(slot, mode); !taken {
			return false, err
		}
	}
	if h.dir == nil {
		return true, nil
	}
	marks := rangeOf(slot, sharedMarks)
	if mode == Exclusive {
		marks = rangeOf(slot, exclusiveMarks)
	}
	// Each marks before it looks, so of two rivals at least one sees the other.
	if err := h.dir.Lock(marks+rand.Int64N(Range), Shared); err != nil {
		return false, err
	}
	rivals, err := h.dir.Held(rivalMarks(slot, mode))
	return len(rivals) == 0, err
}

// rivalMarks gives the marks of those who cannot hold slot together with a holder of mode.
func rivalMarks(slot int64, mode Mode) (from, to int64) {
	if mode == Exclusive {
		return rangeOf(slot, sharedMarks), rangeOf(slot, claims)
	}
	return rangeOf(slot, exclusiveMarks), rangeOf(slot, claims)
}

func (w *waiter) claims() ([]int64, error) {
	if w.dir == nil {
		return nil, nil
	}
	held, err := w.dir.Held(rangeOf(w.slot, claims), rangeOf(w.slot, claims)+Range)
	return slices.DeleteFunc(held, hasLapsed), err
}

// step takes the slot if it is the waiter's turn, or returns nil.
func (w *waiter) step() (*Holder, error) {
	if len(w.ahead) > 0 {
		standing, err := w.claims()
		if w.ahead = common(w.ahead, standing); len(w.ahead) > 0 || err != nil {
			return nil, err
		}
	}
	if held, err := w.slots.Try(w.slot, w.mode); held != nil || err != nil || w.dir == nil {
		return held, err
	}
	return nil, w.keepPlace()
}

func (w *waiter) keepPlace() error {
	if w.claim != 0 && !hasLapsed(w.claim) {
		return nil
	}
	present, err := w.dir.Held(rivalMarks(w.slot, w.mode))
	if err != nil {
		return err
	}
	if w.patience == 0 || w.claim != 0 { // a round begins
		w.holders, w.claim, w.patience = present, 0, max(firstPatience, 2*w.patience)
	}
	if w.holders = common(w.holders, present); len(w.holders) > 0 {
		return nil
	}
	if w.ahead, err = w.claims(); err != nil {
		return err
	}
	w.claim = rangeOf(w.slot, claims) + time.Now().Add(w.patience).Unix()<<claimBits + rand.Int64N(1<<claimBits)
	return w.dir.Lock(w.claim, Shared)
}

func common(a, b []int64) []int64 {
	return slices.DeleteFunc(a, func(slot int64) bool { return !slices.Contains(b, slot) })
}

// obstacles describes the locks that keep the waiter waiting.
func (w *waiter) obstacles() []region {
	from, to := rivalMarks(w.slot, w.mode)
	regions := []region{
		{path: w.slots.File, from: w.slot, to: w.slot + 1, onlyExclusive: w.mode == Shared},
		{path: w.slots.Dir, from: from, to: to},
	}
	for _, claim := range w.ahead {
		regions = append(regions, region{path: w.slots.Dir, from: claim, to: claim + 1})
	}
	return regions
}
