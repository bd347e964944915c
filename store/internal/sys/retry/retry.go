// Package retry tries a request to a remote or a backup again.
package retry

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"tensorfs/store/internal/sys/disk"
)

// How long a request is tried again. Even a reader waits longer than one stalled
// connection lasts, as an error would end a program that has mapped the file.
const (
	Short = 9 * time.Second
	Long  = 30 * time.Second
	// longestTry is the most that one try counts for, so that a slow link does not use up the retries.
	longestTry = 8 * time.Second
)

// For repeats request for about limit, unless it fails in a way that will last.
func For(ctx context.Context, limit time.Duration, request func() error) error {
	var spent time.Duration
	for pause := 100 * time.Millisecond; ; pause *= 2 {
		start := time.Now()
		err := request()
		spent += min(time.Since(start), longestTry) + pause
		final := errors.Is(err, fs.ErrNotExist) || disk.IsReadOnly(err) || disk.IsFull(err)
		if err == nil || final || spent > limit {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
		}
	}
}
