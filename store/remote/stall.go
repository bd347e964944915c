package remote

import (
	"context"
	"fmt"
	"io"
	"time"
)

// stallLimit is how long a request other than an upload may go without a byte.
const stallLimit = 8 * time.Second

// uploadStallLimit is longer, since what waits in the network's buffers seems
// to us to have been sent, and a slow link drains them without a sign.
func uploadStallLimit(size int64) time.Duration {
	const (
		mostBuffered = 4 << 20 // Linux's limit for a socket
		slowest      = 20_000  // bytes a second
	)
	return 30*time.Second + time.Duration(min(size, mostBuffered)/slowest)*time.Second
}

// aliveKey finds, in a context, the function that reports progress.
type aliveKey struct{}

// watched ends send's context once no watched body has moved for limit.
func watched(ctx context.Context, limit time.Duration, send func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(limit, func() { cancel(fmt.Errorf("no answer for %v", limit)) })
	defer timer.Stop()
	err := send(context.WithValue(ctx, aliveKey{}, func() { timer.Reset(limit) }))
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// detached is watched for a call that no context can end, as on a file server that has gone. It leaves such a call behind.
func detached(ctx context.Context, limit time.Duration, call func(context.Context) error) error {
	return watched(ctx, limit, func(ctx context.Context) error {
		done := make(chan error, 1)
		go func() { done <- call(ctx) }()
		select {
		case err := <-done:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// noteProgress tells the watcher of a request, if it has one, that it is moving.
func noteProgress(ctx context.Context) {
	if alive, isWatched := ctx.Value(aliveKey{}).(func()); isWatched {
		alive()
	}
}

// watchBody makes each read of body count as progress of the request that ctx belongs to.
func watchBody(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	noteProgress(ctx)
	return watchedBody{body, ctx}
}

type watchedBody struct {
	io.ReadCloser
	ctx context.Context
}

func (b watchedBody) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	defer noteProgress(b.ctx)
	return b.ReadCloser.Read(p)
}
