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
func uploadStallLimit(size int) time.Duration {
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

// watchBody makes each read of body count as progress of the request that ctx belongs to.
func watchBody(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	alive, isWatched := ctx.Value(aliveKey{}).(func())
	if !isWatched {
		return body
	}
	alive()
	return watchedBody{body, alive}
}

type watchedBody struct {
	io.ReadCloser
	alive func()
}

func (b watchedBody) Read(p []byte) (int, error) {
	defer b.alive()
	return b.ReadCloser.Read(p)
}
