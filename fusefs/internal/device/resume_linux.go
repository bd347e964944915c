package device

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
)

const (
	// A request that has seen suspectDeaths runs apart from the others, so that no more are counted against those.
	suspectDeaths = 2
	// A request that has seen fatalDeaths fails.
	fatalDeaths = 5
	// headStart is the time that the other requests get before a suspect runs.
	headStart = 50 * time.Millisecond
	// longestTurn is how long one suspect keeps the next waiting.
	longestTurn = 250 * time.Millisecond
)

// suspects lets one run at a time, of all the worker's mounts.
var suspects sync.Mutex

// resume takes up the request that the last worker has left in a slot. It needs d.mu.
func (d *Device) resume(r *Request) {
	isLogged := d.state.Record(handover.Answered, uint64(r.Slot)).Fields().Uint() == r.Header().Unique
	d.readers.Go(func() {
		switch deaths := r.progress.deaths.Load(); {
		case r.progress.isFinished.Load() || isLogged:
			r.Reply()
		case r.needsReply() && !r.isAwaited():
		case deaths >= fatalDeaths:
			d.log.Error("a request has failed, as workers die or hang on it", "opcode", r.Header().Opcode, "process", r.Header().Pid)
			if r.needsReply() {
				r.ReplyWith(unix.EIO)
			}
		case deaths >= suspectDeaths:
			time.Sleep(headStart)
			suspects.Lock()
			unlock := sync.OnceFunc(suspects.Unlock)
			time.AfterFunc(longestTurn, unlock)
			d.run(r, false)
			unlock()
		default:
			d.run(r, false)
		}
		if d.goOn(r) {
			d.read(r)
		}
	})
}

// Pause begins no more requests, for good, and waits a moment for those that have begun.
// The worker's end does not count against the ones that are left.
func (d *Device) Pause(patience time.Duration) {
	isRunning := func(r *Request) bool { return r.running != 0 }
	d.mu.Lock()
	defer d.mu.Unlock()
	d.isPaused = true
	for start := time.Now(); time.Since(start) < patience && slices.ContainsFunc(d.slots, isRunning); d.mu.Lock() {
		d.mu.Unlock()
		time.Sleep(time.Millisecond)
	}
	for _, r := range d.slots {
		if isRunning(r) && r.progress.deaths.Load() < fatalDeaths {
			r.progress.deaths.Add(^uint32(0))
		}
	}
}

// oldest returns the request that has been handled for longest, or nil. It needs d.mu.
func (d *Device) oldest() (oldest *Request) {
	for _, r := range d.slots {
		if r.running != 0 && !r.mayWait && (oldest == nil || r.age > oldest.age || r.age == oldest.age && r.running < oldest.running) {
			oldest = r
		}
	}
	return oldest
}

// LongestWait returns for how long the oldest request has been handled.
func (d *Device) LongestWait() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.oldest(); r != nil {
		return time.Duration(r.age) * time.Second
	}
	return 0
}

// GiveUpOldest has the next worker fail that request. The others may only be waiting for it.
func (d *Device) GiveUpOldest() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.oldest(); r != nil {
		r.progress.deaths.Store(fatalDeaths)
	}
}
