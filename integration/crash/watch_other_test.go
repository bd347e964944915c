//go:build !linux

package crash_test

import (
	"testing"
	"time"
)

// watcher has no inotify here, so a delay counts from the start of the process.
type watcher struct{}

func watch(*testing.T, string) *watcher { return &watcher{} }

func (*watcher) reset()     {}
func (*watcher) interrupt() {}

func (*watcher) waitAndSleep(delay time.Duration) bool {
	time.Sleep(delay)
	return true
}
