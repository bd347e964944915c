// Package pipeline works on a stream's pieces with all cores and finishes them in order.
package pipeline

import (
	"context"
	"runtime"
)

// Small pieces share a goroutine, as handing one over costs as much as working on it.
const (
	jobBytes  = 256 << 10
	jobPieces = 64
)

// Queue holds a bounded number of pieces, and so bounds memory. One goroutine fills it.
type Queue struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	pending chan *job
	drained chan struct{}
	// next is the job that is still gathering pieces.
	next *job
}

// A job is pieces that one goroutine works on in turn.
type job struct {
	pieces []piece
	bytes  int64
	worked chan struct{}
}

type piece struct {
	work, finish func() error
	err          error
}

// New returns a queue that stops when ctx ends. It must be waited for.
func New(ctx context.Context) *Queue {
	q := &Queue{pending: make(chan *job, min(runtime.GOMAXPROCS(0)+3, 20)), drained: make(chan struct{})}
	q.ctx, q.fail = context.WithCancelCause(ctx)
	go func() {
		defer close(q.drained)
		for j := range q.pending {
			<-j.worked
			for _, p := range j.pieces {
				q.finish(p)
			}
		}
	}()
	return q
}

func (q *Queue) finish(p piece) {
	if p.err == nil && q.ctx.Err() == nil {
		p.err = p.finish()
	}
	if p.err != nil {
		q.fail(p.err)
	}
}

func (j *job) work() {
	defer close(j.worked)
	for i := range j.pieces {
		p := &j.pieces[i]
		if p.err = p.work(); p.err != nil {
			return
		}
	}
}

// Go starts work, and runs finish after it and after every earlier finish.
// Its error is the queue's first, after which no finish runs.
func (q *Queue) Go(work, finish func() error) error { return q.Add(jobBytes, work, finish) }

// Add is Go for work on size bytes. If those are few, it waits for more pieces, or for Drain or Wait.
func (q *Queue) Add(size int64, work, finish func() error) error {
	if q.next == nil {
		q.next = &job{worked: make(chan struct{})}
	}
	q.next.pieces = append(q.next.pieces, piece{work: work, finish: finish})
	q.next.bytes += size
	if q.next.bytes >= jobBytes || len(q.next.pieces) == jobPieces {
		q.start()
	}
	return context.Cause(q.ctx)
}

func (q *Queue) start() {
	if q.next == nil {
		return
	}
	q.pending <- q.next
	go q.next.work()
	q.next = nil
}

// Then is Add for a piece that needs no work.
func (q *Queue) Then(finish func() error) error {
	return q.Add(0, func() error { return nil }, finish)
}

// Wait ends the queue and returns its first error.
func (q *Queue) Wait() error {
	q.start()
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
	q.start()
	select {
	case <-done:
	case <-q.ctx.Done():
	}
	return context.Cause(q.ctx)
}
