// Package replica copies between a store and a remote: push, pull, and reading
// a remote's models on demand. All three go by a mirror, which is an index of
// what the remote holds.
package replica

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/ordered"
	"tensorfs/store/internal/shipment"
)

// Remote is a place for immutable objects. Package store documents it.
type Remote interface {
	String() string
	List(ctx context.Context, prefix string) (map[string]int64, error)
	ReadAt(ctx context.Context, name string, p []byte, offset int64) error
	Write(ctx context.Context, name string, data []byte) error
}

// How long a request is tried again. Even a reader outwaits one stalled
// connection, as an error would end a program that has mapped the file.
const (
	shortRetry = 9 * time.Second
	longRetry  = 30 * time.Second
	// longestTry is the most that one try counts for, so that a slow link does not use up the retries.
	longestTry = 8 * time.Second
)

func retry(ctx context.Context, limit time.Duration, request func() error) error {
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

// client makes a remote's requests with retries. Its errors name the remote.
type client struct{ remote Remote }

func (c client) failure(err error) error { return fmt.Errorf("%v: %w", c.remote, err) }

func (c client) errNoRemote() error {
	return fmt.Errorf("%v holds no tensorfs remote: `tensorfs push` makes one", c.remote)
}

func (c client) list(ctx context.Context, prefix string) (sizes map[string]int64, err error) {
	if err := retry(ctx, shortRetry, func() error {
		sizes, err = c.remote.List(ctx, prefix)
		return err
	}); err != nil {
		return nil, c.failure(err)
	}
	return sizes, nil
}

func (c client) get(ctx context.Context, name string, size int64) ([]byte, error) {
	data := make([]byte, min(size, shipment.MaxObject))
	if len(data) == 0 {
		return nil, nil
	}
	if err := retry(ctx, longRetry, func() error { return c.remote.ReadAt(ctx, name, data, 0) }); err != nil {
		return nil, c.failure(fmt.Errorf("%s: %w", name, err))
	}
	return data, nil
}

// getAll fetches objects in parallel and hands them over in order.
func (c client) getAll(ctx context.Context, names []string, sizes map[string]int64, use func(name string, data []byte) error) error {
	queue := ordered.New(ctx)
	for _, name := range names {
		var data []byte
		fetch := func() (err error) {
			data, err = c.get(ctx, name, sizes[name])
			return err
		}
		if queue.Go(fetch, func() error { return use(name, data) }) != nil {
			break
		}
	}
	return queue.Wait()
}

// readPack fills p from the pack at path, which should hold key.
func (c client) readPack(ctx context.Context, limit time.Duration, key object.Key, path string, p []byte, offset int64) error {
	err := retry(ctx, limit, func() error { return c.remote.ReadAt(ctx, path, p, offset) })
	if errors.Is(err, fs.ErrNotExist) {
		err = blobs.Damaged(key, fmt.Errorf("%s is missing or cut short", path))
	}
	if err != nil {
		return c.failure(err)
	}
	return nil
}

func (c client) put(ctx context.Context, name string, data []byte) error {
	if err := retry(ctx, longRetry, func() error { return c.remote.Write(ctx, name, data) }); err != nil {
		return c.failure(fmt.Errorf("%s: %w", name, err))
	}
	return nil
}
