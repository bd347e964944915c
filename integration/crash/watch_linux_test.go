package crash_test

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// watcher tells when a process first touches a directory or a file in it.
type watcher struct {
	t      *testing.T
	fd     int
	events *os.File
}

func watch(t *testing.T, dir string) *watcher {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	must(t, err)
	w := &watcher{t, fd, os.NewFile(uintptr(fd), "inotify")}
	t.Cleanup(func() { _ = w.events.Close() })
	_, err = unix.InotifyAddWatch(fd, dir, unix.IN_OPEN|unix.IN_CREATE)
	must(t, err)
	return w
}

// reset forgets all that has happened so far.
func (w *watcher) reset() {
	must(w.t, w.events.SetReadDeadline(time.Time{}))
	for buffer := make([]byte, 1<<16); ; {
		if n, _ := unix.Read(w.fd, buffer); n <= 0 {
			return
		}
	}
}

// waitAndSleep returns true a delay after the next touch, or false if it is interrupted before that touch.
func (w *watcher) waitAndSleep(delay time.Duration) bool {
	if _, err := w.events.Read(make([]byte, 4096)); err != nil {
		return false
	}
	// Go's own timers round up to a millisecond, and some commands take little more.
	left := unix.NsecToTimespec(int64(delay))
	for unix.Nanosleep(&left, &left) == unix.EINTR {
	}
	return true
}

func (w *watcher) interrupt() { must(w.t, w.events.SetReadDeadline(time.Now())) }
