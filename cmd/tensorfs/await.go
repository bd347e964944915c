package main

import (
	"context"
	"syscall"
	"time"
)

// awaitMount returns once the file system at dir answers, even with an error.
// Any later call on a mount whose process is stopped would wait in silence, and not end on a signal.
func awaitMount(ctx context.Context, dir string) error {
	answered := make(chan struct{})
	go func() {
		_ = syscall.Statfs(dir, new(syscall.Statfs_t))
		close(answered)
	}()
	for notice := time.After(time.Second); ; {
		select {
		case <-answered:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-notice:
			warn("waiting for the mount at " + dir + " to answer: if its process is stopped, continue it with `kill -CONT`")
		}
	}
}
