//go:build linux

package adopt

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"tensorfs/store/internal/beneath"
)

// longPause is how long a folder, or a file that could not be absorbed, is left alone at most.
const longPause = 15 * time.Minute

// Tend absorbs files as they settle, and frees the space of removed ones, until ctx ends.
func (f *Folder) Tend(ctx context.Context) {
	var tasks sync.WaitGroup
	tasks.Go(func() {
		f.repeat(ctx, f.written, func() (time.Time, error) { return f.round(ctx, false, nil) })
	})
	tasks.Go(func() {
		f.repeat(ctx, f.removed, func() (time.Time, error) {
			if !f.hasStaged() {
				return time.Time{}, nil
			}
			defer f.retryForRoom()
			return time.Time{}, f.reclaim(ctx)
		})
	})
	tasks.Wait()
}

// repeat runs task when there is work, at the time that it has asked for, and
// now and then for what has happened beneath the mount.
func (f *Folder) repeat(ctx context.Context, work chan struct{}, task func() (next time.Time, err error)) {
	const afterError = time.Minute
	for ctx.Err() == nil {
		start := time.Now()
		next, err := task()
		next = earlier(next, time.Now().Add(longPause))
		if err != nil && ctx.Err() == nil {
			f.log.Error("tending the folder failed", "error", err)
			next = time.Now().Add(afterError)
		}
		// Each run walks the folder, so a large and busy one must not be walked all the time.
		rest := min(max(5*time.Since(start), 100*time.Millisecond), 5*time.Second)
		select {
		case <-ctx.Done():
		case <-time.After(rest):
		}
		select {
		case <-ctx.Done():
		case <-work:
		case <-time.After(time.Until(next)):
		}
	}
}

func (f *Folder) hasStaged() bool {
	staged, err := f.dir.Staged()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, e := range staged {
		if !f.preparing[e.Path] {
			return true
		}
	}
	return err != nil
}

// retryForRoom gives the files that did not fit another chance, though not more than one a minute.
func (f *Folder) retryForRoom() {
	f.mu.Lock()
	defer f.mu.Unlock()
	maps.DeleteFunc(f.setbacks, func(_ beneath.ID, s setback) bool {
		retry := errors.Is(s.cause, errNoRoom) && time.Until(s.retry) < longPause-time.Minute
		if retry {
			signal(f.written)
		}
		return retry
	})
}
