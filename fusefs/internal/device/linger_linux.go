package device

import (
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// smallWrite is the largest that is worth lingering after.
	smallWrite = 256 << 10
	lingerFor  = 100 * time.Microsecond
	// After mostInVain times in a row without a request, nobody lingers for a rest.
	mostInVain = 8
	rest       = 100 * time.Millisecond
)

// lingerer keeps one reader awake after a small write. The next one mostly
// follows at once, and waking a reader for it would cost more than the write.
type lingerer struct {
	// mu is held by the reader that lingers, and guards the rest.
	mu        sync.Mutex
	inVain    int
	restUntil time.Time
}

// linger returns once there is a request, or it is not worth waiting for one.
func (l *lingerer) linger(now func() time.Time, hasRequest func() bool) {
	if !l.mu.TryLock() {
		return
	}
	defer l.mu.Unlock()
	start := now()
	if start.Before(l.restUntil) {
		return
	}
	for now().Sub(start) < lingerFor {
		if hasRequest() {
			l.inVain = 0
			return
		}
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // the writer may be waiting for this core
	}
	if l.inVain++; l.inVain == mostInVain {
		l.inVain, l.restUntil = 0, start.Add(rest)
	}
}

// hasRequest does not wait, so Go's scheduler need not know of the call.
func (d *Device) hasRequest() bool {
	device, noWait := unix.PollFd{Fd: int32(d.fd), Events: unix.POLLIN}, unix.Timespec{}
	ready, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&device)), 1, uintptr(unsafe.Pointer(&noWait)), 0, 0, 0)
	return ready != 0
}
