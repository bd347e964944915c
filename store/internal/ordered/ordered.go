// Package ordered works on a stream's pieces with all cores and finishes them in order.
package ordered

import (
	"context"
	"runtime"
)

// Queue holds a bounded number of pieces, and so bounds memory.
type Queue struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	pending chan piece
	drained chan struct{}
}

type piece struct {
	worked chan error
	finish func() error
}

// New returns a queue that stops when ctx ends. It must be waited for.
func New(ctx context.Context) *Queue {
	q := &Queue{pending: make(chan piece, min(runtime.GOMAXPROCS(0)+3, 20)), drained: make(chan struct{})}
	q.ctx, q.fail = context.WithCancelCause(ctx)
	go func() {
		defer close(q.drained)
		for piece := range q.pending {
			err := <-piece.worked
			if err == nil && q.ctx.Err() == nil {
				err = piece.finish()
			}
			if err != nil {
				q.fail(err)
			}
		}
	}()
	return q
}

// Go starts work, and runs finish after it and after every earlier finish.
// Its error is the queue's first, after which no finish runs.
func (q *Queue) Go(work, finish func() error) error {
	worked := make(chan error, 1)
	q.pending <- piece{worked, finish}
	go func() { worked <- work() }()
	return context.Cause(q.ctx)
}

// Then runs finish after every earlier one.
func (q *Queue) Then(finish func() error) error {
	worked := make(chan error)
	close(worked)
	q.pending <- piece{worked, finish}
	return context.Cause(q.ctx)
}

// Wait ends the queue and returns its first error.
func (q *Queue) Wait() error {
	close(q.pending)
	<-q.drained
	defer q.fail(nil)
	return context.Cause(q.ctx)
}

// Drain waits until every piece so far is finished, or the queue has failed.
func (q *Queue) Drain() error {
	done := make(chan struct{})
	if err := q.Then(func() error { close(done); return nil }); err != nil {
		return err
	}
	select {
	case <-done:
	case <-q.ctx.Done():
	}
	return context.Cause(q.ctx)
}

// Capacity is the most pieces that can be unfinished.
func (q *Queue) Capacity() int { return cap(q.pending) + 1 }
