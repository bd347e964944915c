package pipeline

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestPiecesFinishInOrderUpToTheFirstError(t *testing.T) {
	failure := errors.New("failure")
	q, lastStarted := New(t.Context()), make(chan struct{})
	var finished []int
	for i, work := range []func() error{
		func() error { <-lastStarted; return nil },
		func() error { return nil },
		func() error { return failure },
		func() error { close(lastStarted); return nil },
	} {
		_ = q.Go(work, func() error { finished = append(finished, i); return nil })
	}
	if err := q.Wait(); !errors.Is(err, failure) || !slices.Equal(finished, []int{0, 1}) {
		t.Errorf("finished %v, then %v", finished, err)
	}
}

func TestSmallPiecesFinishInOrderAmongLargeOnes(t *testing.T) {
	q, random := New(t.Context()), rand.New(rand.NewPCG(1, 2))
	worked := make([]bool, 1000)
	var want, finished []int
	for i := range worked {
		size := []int64{0, 100, 100, 16 << 10, jobBytes}[random.IntN(5)]
		if i > 500 {
			size = 1
		}
		want = append(want, i)
		_ = q.Add(size, func() error { worked[i] = true; return nil }, func() error {
			if worked[i] {
				finished = append(finished, i)
			}
			return nil
		})
		if i%300 == 0 && (q.Drain() != nil || !slices.Equal(finished, want)) {
			t.Fatalf("Drain left %d of %d pieces finished", len(finished), len(want))
		}
	}
	if err := q.Wait(); err != nil || !slices.Equal(finished, want) {
		t.Errorf("finished %v, then %v", finished, err)
	}
}

func TestNoPieceFinishesAfterOneOfItsJobHasFailed(t *testing.T) {
	failure, q := errors.New("failure"), New(t.Context())
	var finished []int
	for i, result := range []error{nil, failure, nil} {
		_ = q.Add(1, func() error { return result }, func() error { finished = append(finished, i); return nil })
	}
	if err := q.Wait(); !errors.Is(err, failure) || !slices.Equal(finished, []int{0}) {
		t.Errorf("finished %v, then %v", finished, err)
	}
}
