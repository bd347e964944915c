package device

import (
	"testing"
	"time"
)

func TestLingeringStopsWhileItIsInVain(t *testing.T) {
	var l lingerer
	clock := time.Unix(1e9, 0)
	// polls counts those after a number of writes. Each takes a quarter of lingerFor.
	polls := func(writes int, nextFollows bool) (n int) {
		for range writes {
			l.linger(func() time.Time { return clock }, func() bool {
				n, clock = n+1, clock.Add(lingerFor/4)
				return nextFollows
			})
		}
		return n
	}
	want := func(what string, got, want int) {
		t.Helper()
		if got != want {
			t.Errorf("%s: %d polls, want %d", what, got, want)
		}
	}
	want("a few lone writes", polls(7, false), 7*4)
	want("writes in quick succession", polls(100, true), 100)
	want("many lone writes", polls(100, false), 8*4)
	clock = clock.Add(rest)
	want("after the rest", polls(100, true), 100)
}
