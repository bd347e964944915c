//go:build linux

package capture

import (
	"sync"
	"time"

	"tensorfs/store/internal/folder/history"
)

// Event says what has happened at a path.
type Event uint8

// The events. They may be combined.
const (
	// Changed is any change that the others do not name.
	Changed Event = 1 << iota
	// Written is a file that was open for writing, whose times may not show it.
	Written
	// Removed is a path whose content has gone, which may be waited for to free space.
	Removed
	// Absorbed is a file that has settled already.
	Absorbed
	// Deep is added for a directory under which anything may be different.
	Deep
)

const (
	// longestWait is how long a path that keeps changing stays out of a version.
	longestWait = time.Hour
	// afterRemoval is how long a run of removals must have paused, and longestRemoval how long it may last.
	afterRemoval, longestRemoval = time.Second, time.Minute
	// mostPending bounds memory: past it, the whole folder is compared.
	mostPending = 1 << 15
)

// mark is what is known of a path that may differ from the current version.
type mark struct {
	events      Event
	first, last time.Time
	// due is set once the path has been looked at, until its next event.
	due time.Time
}

type pending struct {
	mu          sync.Mutex
	marks       map[string]mark
	lastRemoval time.Time
	wake        chan struct{}
}

// Note says that path may have changed. It does not wait.
func (c *Capturer) Note(path string, event Event) {
	now := time.Now()
	c.pending.add(path, mark{events: event, first: now, last: now})
	c.Wake()
}

// Wake has Work fire.
func (c *Capturer) Wake() {
	select {
	case c.pending.wake <- struct{}{}:
	default:
	}
}

// Work fires when Commit may have something to do sooner than it has said.
func (c *Capturer) Work() chan struct{} { return c.pending.wake }

func (p *pending) add(path string, m mark) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m.events&Removed != 0 && m.last.After(p.lastRemoval) {
		p.lastRemoval = m.last
	}
	if old, found := p.marks[path]; found {
		m = m.with(old)
	}
	p.marks[path] = m
	if len(p.marks) <= mostPending {
		return
	}
	for _, other := range p.marks {
		m = m.with(other)
	}
	m.events = m.events&^Written | Deep
	p.marks = map[string]mark{history.Top: m}
}

func (m mark) with(other mark) mark {
	return mark{m.events | other.events, earlier(m.first, other.first), later(m.last, other.last), earlier(m.due, other.due)}
}

// ripe returns when a mark is worth looking at.
func (m mark) ripe(settle time.Duration, lastRemoval time.Time) time.Time {
	switch {
	case !m.due.IsZero():
		return m.due
	case m.events&Removed != 0:
		return earlier(lastRemoval.Add(min(settle, afterRemoval)), m.first.Add(longestRemoval))
	case m.events&Absorbed != 0:
		return m.last
	}
	return earlier(m.last.Add(settle), m.first.Add(longestWait))
}

// next returns when the first mark is ripe, or never.
func (p *pending) next(settle time.Duration) time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	next := never
	for _, m := range p.marks {
		next = earlier(next, m.ripe(settle, p.lastRemoval))
	}
	return next
}

// take returns all marks, each with its due set, and forgets them.
func (p *pending) take(settle time.Duration) map[string]mark {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.marks
	p.marks = map[string]mark{}
	for path, m := range taken {
		m.due = m.ripe(settle, p.lastRemoval)
		taken[path] = m
	}
	return taken
}

var never = time.Unix(1<<40, 0)

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
