package daemon

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"tensorfs/store/handover"
)

const (
	// A request hangs if it has taken hungBeats, in each of which the worker has moved less than busyBytes.
	hungBeats = 30
	busyBytes = 1 << 20
)

// watch gives the keeper signs of life, and leaves the mounts to the next worker if a request hangs.
func (w *worker) watch() {
	stalled, movedBefore := 0, bytesMoved()
	for range time.Tick(beat) {
		_ = w.keeper.Say(handover.Alive, 0) // followKeeper finds out if it is gone
		w.addUsers(0)                       // the client that has started the daemon may have left
		slowest, wait := w.slowest()
		moved := bytesMoved()
		if stalled++; wait < 2*beat || moved < 0 || moved-movedBefore >= busyBytes || handover.IsWaitingForLock() || waitsForDisk() {
			stalled = 0
		}
		if movedBefore = moved; stalled >= hungBeats-2 && wait >= hungBeats*beat {
			slowest.server.GiveUpOldest()
			w.leave(errors.New("a request to " + slowest.order.Dir + " hangs"))
			return
		}
	}
}

func (w *worker) slowest() (slowest *mount, longest time.Duration) {
	for _, m := range w.serving() {
		if wait := m.server.LongestWait(); wait > longest {
			slowest, longest = m, wait
		}
	}
	return slowest, longest
}

// bytesMoved counts all reads and writes. It is negative if the kernel does not.
func bytesMoved() int64 {
	counts, _ := os.ReadFile("/proc/self/io")
	var read, written int64
	if _, err := fmt.Sscanf(string(counts), "rchar: %d\nwchar: %d", &read, &written); err != nil {
		return -1
	}
	return read + written
}

// waitsForDisk is true of a slow or absent disk, which a plain folder would wait for too.
func waitsForDisk() bool {
	return slices.ContainsFunc(threadsOf(os.Getpid()), func(t thread) bool { return t.state == 'D' })
}

// watchKeeper continues one that has been stopped, as every open would soon wait for it.
func watchKeeper() {
	keeper, stopped := os.Getppid(), 0
	for range time.Tick(beat) {
		if stopped++; threadAt(fmt.Sprint("/proc/", keeper)).state != 'T' {
			stopped = 0
		} else if stopped >= missedBeats {
			_ = syscall.Kill(keeper, syscall.SIGCONT) // it is this user's
		}
	}
}
