package add

import (
	"bytes"
	"errors"
	"math"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
)

// trial compares relatives by how well they predict the first frame of one chunk of a new tensor.
type trial struct {
	reader chunks.Reader
	hint   codec.Hint
	i      int
	raw    []byte

	best relative
	// cost is that of best, or 0 until there is a rival.
	cost int
}

// try makes the best cast of chunks the best relative, if it is. isExact says that no other can be better.
func (t *trial) try(chunks object.Span, casts []codec.Cast) (isExact bool, err error) {
	if t.cost == 0 {
		if t.cost, _, err = t.costOf(t.best); err != nil {
			return false, err
		}
		// A relative of the same type reads faster, and is the better base once others are removed.
		t.cost -= t.cost / 8
	}
	for _, cast := range casts {
		rival := relative{chunks, cast}
		cost, isExact, err := t.costOf(rival)
		if err != nil {
			return false, err
		}
		if isExact || cost < t.cost {
			t.best, t.cost = rival, cost
		}
		if isExact {
			return true, nil
		}
	}
	return false, nil
}

func (t *trial) costOf(r relative) (cost int, isExact bool, err error) {
	frame := t.raw[:min(len(t.raw), codec.FrameSize)]
	delta := chunks.DeltaFrom(r.chunks, r.cast, t.i)
	if !delta.IsDelta() {
		return math.MaxInt, false, nil
	}
	prediction := bufpool.Borrow(len(frame))
	defer bufpool.Return(prediction)
	err = t.reader.PredictStart(*prediction, delta, len(t.raw))
	if errors.Is(err, chunks.ErrDamaged) {
		return math.MaxInt, false, nil
	} else if err != nil {
		return 0, false, err
	}
	return codec.Estimate(frame, t.hint, *prediction), bytes.Equal(frame, *prediction), nil
}
