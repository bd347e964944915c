package nodefs

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Sets of signals, as /proc gives them. The kernel adds SIGKILL to any signal that ends a process.
const (
	Fatal     = 1 << (syscall.SIGKILL - 1)
	AsksToEnd = Fatal | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGTERM-1) | 1<<(syscall.SIGHUP-1)
)

// ErrInterrupted is the answer to a caller that has stopped waiting.
const ErrInterrupted = syscall.EINTR

// UntilSignal returns what work does, unless the caller gets one of signals
// first: until it has an answer, not even SIGKILL ends it. work then goes on,
// and discard, which may be nil, gets its result.
//
// The kernel reports every signal, a timer's too. Most programs do not expect
// EINTR from a file, so the others are ignored.
func UntilSignal[T any](c *Call, signals uint64, work func() (T, error), discard func(T)) (T, error) {
	var result, none T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = work()
	}()
	select {
	case <-done:
		return result, err
	case <-c.Interrupted():
	}
	// Only the first signal is reported.
	for pendingSignals(c.Caller().Pid)&signals == 0 {
		select {
		case <-done:
			return result, err
		case <-time.After(100 * time.Millisecond):
		}
	}
	go func() {
		if <-done; err == nil && discard != nil {
			discard(result)
		}
	}()
	return none, ErrInterrupted
}

// pendingSignals finds none for a thread that /proc does not show.
func pendingSignals(thread uint32) uint64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	sets := map[string]uint64{}
	for line := range strings.Lines(string(status)) {
		name, value, _ := strings.Cut(line, ":")
		sets[name], _ = strconv.ParseUint(strings.TrimSpace(value), 16, 64)
	}
	return (sets["SigPnd"] | sets["ShdPnd"]) &^ sets["SigBlk"]
}
