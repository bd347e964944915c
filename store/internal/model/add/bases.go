package add

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// sketches has the keys under which tensors like a new one are filed.
type sketches struct {
	// own is for tensors of its type, and casts for those of each of its Hint's Sources.
	own   []uint64
	casts [][]uint64
}

// sketchesOf takes a tensor's first two chunks.
func sketchesOf(first, second []byte, hint codec.Hint, size int64) sketches {
	own, casts := codec.Sketches(first, second, hint)
	for i, source := range hint.Sources() {
		saltWith(casts[i], source.Hint, source.Casts[0].SourceSize(size))
	}
	return sketches{saltWith(own, hint, size), casts}
}

// saltWith makes keys differ for each size and type.
func saltWith(keys []uint64, hint codec.Hint, size int64) []uint64 {
	for i := range keys {
		keys[i] ^= (uint64(size)<<8 | uint64(hint)) * 0x9e3779b97f4a7c15
	}
	return keys
}

// queuedSketches counts the keys of the tensors that a stream has begun and not yet stored.
type queuedSketches struct {
	mu     sync.Mutex
	counts map[uint64]int
}

func (q *queuedSketches) add(keys []uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		q.counts[key]++
	}
}

func (q *queuedSketches) remove(keys []uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, key := range keys {
		if q.counts[key]--; q.counts[key] == 0 {
			delete(q.counts, key)
		}
	}
}

// mayHaveOriginalOf reports whether one of the tensors is like a new one, in another type.
func (q *queuedSketches) mayHaveOriginalOf(t sketches) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(slices.Concat(t.casts...), func(key uint64) bool { return q.counts[key] > 0 })
}

// baseFinder pairs each new tensor with a held one that is likely to be similar.
type baseFinder struct {
	batch *batch.Batch
	// byName and byShape have the tensors of the model that the user chose, if
	// any. byShape lists them in order, for models whose names differ.
	byName  map[string]object.ID
	byShape map[string][]object.ID
	// seen counts the new tensors of each shape.
	seen map[string]int
}

func shapeKey(dtype string, size int64) string { return fmt.Sprint(size, " ", dtype) }

func newBaseFinder(b *batch.Batch, chosen *read.Listing) *baseFinder {
	f := &baseFinder{b, map[string]object.ID{}, map[string][]object.ID{}, map[string]int{}}
	if chosen == nil {
		return f
	}
	for _, t := range chosen.Tensors() {
		if t.ID == nil {
			continue
		}
		shape := shapeKey(t.DType, t.Bytes)
		f.byName[shape+" "+t.Name] = *t.ID
		f.byName[shape+" "+t.File+" "+t.Name] = *t.ID
		f.byShape[shape] = append(f.byShape[shape], *t.ID)
	}
	return f
}

// count notes a new tensor, and returns how many of its shape came before it.
func (f *baseFinder) count(t format.Tensor) int {
	shape := shapeKey(string(t.DType), t.Size)
	f.seen[shape]++
	return f.seen[shape] - 1
}

// relative is a held tensor from which a new one may be predicted.
type relative struct {
	chunks object.Span
	cast   codec.Cast
}

// newTensor is a tensor that is being added.
type newTensor struct {
	format.Tensor
	file string
	hint codec.Hint
	// nth counts the new tensors of its shape before it.
	nth      int
	sketches sketches
}

// How many of the newest tensors with a key are considered. Only one of a run's steps is a cast's original.
const (
	similarPerKey   = 4
	originalsPerKey = 16
)

// find returns the best relative of t, whose chunk i is raw. That has no chunks if there is none.
func (f *baseFinder) find(t newTensor, i int, raw []byte) (relative, error) {
	id, err := f.pick(t)
	if err != nil {
		return relative{}, err
	}
	similar, err := f.load(id)
	if err != nil {
		return relative{}, err
	}
	trial := trial{reader: f.batch.Reader(), hint: t.hint, i: i, raw: raw, best: relative{chunks: similar}}
	for n, source := range t.hint.Sources() {
		ids, err := f.batch.SimilarSpans(t.sketches.casts[n], originalsPerKey)
		if err != nil {
			return relative{}, err
		}
		for _, id := range ids[:min(len(ids), originalsPerKey)] {
			chunks, err := f.load(id)
			if err != nil {
				return relative{}, err
			}
			if isExact, err := trial.try(chunks, source.Casts); isExact || err != nil {
				return trial.best, err
			}
		}
	}
	return trial.best, nil
}

// load returns no chunks for a span that is damaged, or for a zero ID.
func (f *baseFinder) load(id object.ID) (object.Span, error) {
	if id.IsZero() {
		return nil, nil
	}
	span, err := chunks.Loader(f.batch.Reader().Load).Span(id)
	if errors.Is(err, chunks.ErrDamaged) {
		return nil, nil
	}
	return span, err
}

// pick goes by the tensor's name in the chosen model, or else by its sketch
// unless that leads out of the model, or else by its place among those of its shape.
func (f *baseFinder) pick(t newTensor) (similar object.ID, err error) {
	shape := shapeKey(string(t.DType), t.Size)
	for _, key := range []string{shape + " " + t.file + " " + t.Name, shape + " " + t.Name} {
		if id, ok := f.byName[key]; ok {
			return id, nil
		}
	}
	spans, err := f.batch.SimilarSpans(t.sketches.own, similarPerKey)
	if err != nil {
		return similar, err
	}
	if len(spans) > 0 {
		similar = spans[0]
	}
	alike := f.byShape[shape]
	if len(alike) == 0 || slices.Contains(alike, similar) {
		return similar, nil
	}
	return alike[t.nth%len(alike)], nil
}
