package viewfs

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// Sets of signals, as /proc gives them. The kernel adds SIGKILL to any signal that ends a process.
const (
	fatal     = 1 << (syscall.SIGKILL - 1)
	asksToEnd = fatal | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGTERM-1) | 1<<(syscall.SIGHUP-1)
)

// errInterrupted is the answer to a caller that has stopped waiting.
const errInterrupted = syscall.EINTR

// mayWait reports whether an operation can take much longer than the disk does.
func (m *mount) mayWait() bool { return m.ShortReadahead || m.VerifyOnOpen }

// interruptibly is untilSignal on a mount that may wait, and otherwise saves its cost.
func interruptibly[T any](ctx context.Context, m *mount, signals uint64, work func() (T, error), discard func(T)) (T, error) {
	if !m.mayWait() {
		return work()
	}
	return untilSignal(ctx, signals, work, discard)
}

// untilSignal returns what work does, unless the caller gets one of signals
// first: until it has an answer, not even SIGKILL ends it. work then goes on,
// and discard, which may be nil, gets its result.
//
// The kernel reports every signal, a timer's too. Most programs do not expect
// EINTR from a file, so the others are ignored.
func untilSignal[T any](ctx context.Context, signals uint64, work func() (T, error), discard func(T)) (T, error) {
	caller, known := fuse.FromContext(ctx)
	if !known {
		return work()
	}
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
	case <-ctx.Done():
	}
	// Only the first signal is reported.
	for pendingSignals(caller.Pid)&signals == 0 {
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
	return none, errInterrupted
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
