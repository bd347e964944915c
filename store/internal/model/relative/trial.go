package relative

import (
	"errors"
	"math"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// Relative is a held tensor from which another is predicted. It is zero if there is none.
type Relative struct {
	ID         object.ID
	Chunks     object.Span
	Derivation codec.Derivation
}

// Delta returns how chunk i of the other, which has the given size, is predicted.
func (r Relative) Delta(i, size int) pack.Delta {
	return chunks.DeltaFrom(r.Chunks, r.Derivation, i, size)
}

// IsWellDerived reports whether the copy of a chunk of the given size is so small that no other source is worth a search.
func IsWellDerived(at pack.Location, size int64) bool {
	return at.Derivation.From.IsFloat() && at.Length <= size/8
}

// trial compares relatives by how well they predict the first frame of one chunk of a tensor.
type trial struct {
	reader chunks.Reader
	hint   codec.Hint
	i      int
	raw    []byte

	best Relative
	// cost is that of best, or 0 until there is a rival.
	cost int
	// isSettled says that no other can be much better.
	isSettled bool
}

func (t *trial) frame() []byte { return t.raw[:min(len(t.raw), codec.FrameSize)] }

// try makes rival the best relative, if it is.
func (t *trial) try(rival Relative) (err error) {
	if t.cost == 0 {
		if t.cost, err = t.costOf(t.best); err != nil {
			return err
		}
		// A relative of the same type reads faster, and is the better base once others are removed.
		t.cost -= t.cost / 8
	}
	cost, err := t.costOf(rival)
	// Floats can be predicted exactly, while codes leave their scales to be stored.
	enough := len(t.frame()) / 256
	if t.hint.IsBlocks() {
		enough = len(t.frame()) / 10
	} else if t.hint.IsQuantized() {
		enough = len(t.frame()) / 32
	}
	if t.isSettled = cost <= enough; t.isSettled || cost < t.cost {
		t.best, t.cost = rival, max(cost, 1)
	}
	return err
}

func (t *trial) costOf(r Relative) (int, error) {
	frame, delta := t.frame(), r.Delta(t.i, len(t.raw))
	if !delta.IsDelta() {
		return math.MaxInt, nil
	}
	source, err := t.reader.ReadSource(delta, len(t.raw), 0, len(frame))
	if err != nil {
		return math.MaxInt, unlessDamage(err)
	}
	defer source.Close()
	if !source.Fits(len(frame)) {
		return math.MaxInt, nil
	}
	return codec.Estimate(frame, t.hint, source.Base), nil
}

// unlessDamage lets a search pass over what is damaged, or too deep to be a base.
func unlessDamage(err error) error {
	if errors.Is(err, chunks.ErrDamaged) {
		return nil
	}
	return err
}
