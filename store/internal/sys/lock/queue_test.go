package lock

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSlots(t *testing.T) Slots {
	s := Slots{filepath.Join(t.TempDir(), "lock"), t.TempDir()}
	check(t, os.WriteFile(s.File, nil, 0o600))
	return s
}

func acquire(t *testing.T, s Slots, mode Mode) *Holder {
	t.Helper()
	h, err := s.Acquire(t.Context(), 0, mode)
	check(t, err)
	return h
}

func TestLocksOutlastTheirFile(t *testing.T) {
	fates := map[string]func(path string) error{
		"kept":     func(string) error { return nil },
		"removed":  os.Remove,
		"replaced": func(path string) error { return errors.Join(os.Remove(path), os.WriteFile(path, nil, 0o600)) },
	}
	for fate, meet := range fates {
		for _, modes := range [][2]Mode{{Shared, Shared}, {Shared, Exclusive}, {Exclusive, Shared}, {Exclusive, Exclusive}} {
			s := newSlots(t)
			first := acquire(t, s, modes[0])
			check(t, first.Share(Range+7))
			check(t, meet(s.File))
			second, err := s.Try(0, modes[1])
			check(t, err)
			if got, want := second != nil, modes == [2]Mode{Shared, Shared}; got != want {
				t.Errorf("file %s, modes %v: the second holder got in: %v", fate, modes, got)
			} else if got {
				second.Close()
			}
			if first.HasFile() != (fate == "kept") {
				t.Errorf("file %s: HasFile is %v", fate, first.HasFile())
			}
			observer, err := s.Open()
			check(t, err)
			if held, err := observer.Held(Range, 2*Range); len(held) != 1 || held[0] != Range+7 {
				t.Errorf("file %s: the shared slots are %v (error: %v)", fate, held, err)
			}
			observer.Close()
			first.Close()
			acquire(t, s, Exclusive).Close()
		}
	}
}

// The clock of these tests is synctest's, so they take no real time.

func TestNoWaiterIsStarved(t *testing.T) {
	for _, c := range []struct {
		others, waiter Mode
		each           time.Duration
	}{
		{Shared, Exclusive, 300 * time.Millisecond},
		{Shared, Exclusive, 9 * time.Second}, // longer than the first claim
		{Exclusive, Exclusive, 300 * time.Millisecond},
		{Exclusive, Shared, 300 * time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSlots(t)
			for range 3 {
				go func() {
					for t.Context().Err() == nil {
						if h, err := s.Acquire(t.Context(), 0, c.others); err == nil {
							select {
							case <-time.After(c.each):
							case <-t.Context().Done():
							}
							h.Close()
						}
					}
				}()
				time.Sleep(c.each / 3)
			}
			ctx, cancel := context.WithTimeout(t.Context(), 10*c.each)
			defer cancel()
			h, err := s.Acquire(ctx, 0, c.waiter)
			if err != nil {
				t.Fatalf("%+v: %v", c, err)
			}
			h.Close()
		})
	}
}

func TestWaiterBehindASlowHolderKeepsNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(t)
		slow := acquire(t, s, Shared)
		got := make(chan *Holder)
		go func() {
			h, _ := s.Acquire(t.Context(), 0, Exclusive)
			got <- h
		}()
		for range 5 {
			time.Sleep(time.Second)
			start := time.Now()
			if acquire(t, s, Shared).Close(); time.Since(start) > 0 {
				t.Errorf("a newcomer waited for %v", time.Since(start))
			}
		}
		slow.Close()
		(<-got).Close()
	})
}

func TestClaimOfAStoppedWaiterLapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSlots(t)
		dir, err := Open(s.Dir, Shared)
		check(t, err)
		defer dir.Close()
		stopped := &waiter{slots: s, mode: Exclusive, dir: dir}
		check(t, stopped.keepPlace())

		start := time.Now()
		acquire(t, s, Shared).Close()
		if waited := time.Since(start).Round(time.Second); waited != firstPatience {
			t.Errorf("a newcomer waited for %v, want %v", waited, firstPatience)
		}
	})
}
