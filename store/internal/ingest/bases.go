package ingest

import (
	"errors"
	"fmt"
	"slices"

	"tensorfs/store/internal/batch"
	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/codec"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/tree"
)

// sketchOf returns the keys under which tensors like the one that starts with
// first are filed. They differ for each size and type.
func sketchOf(first []byte, hint codec.Hint, size int64) []uint64 {
	keys := codec.Sketch(first, hint)
	for i := range keys {
		keys[i] ^= (uint64(size)<<8 | uint64(hint)) * 0x9e3779b97f4a7c15
	}
	return keys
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

func newBaseFinder(b *batch.Batch, chosen *tree.Listing) *baseFinder {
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

// find returns the chunks of a tensor that is similar to t, if there is one.
func (f *baseFinder) find(file string, t format.Tensor, nth int, sketch []uint64) (object.Span, error) {
	span, err := f.pick(file, t, nth, sketch)
	if span.IsZero() || err != nil {
		return nil, err
	}
	chunks, err := blobs.Loader(f.batch.Reader().Load).Span(span)
	if errors.Is(err, blobs.ErrDamaged) {
		return nil, nil
	}
	return chunks, err
}

// pick goes by the tensor's name in the chosen model, or else by its sketch
// unless that leads out of the model, or else by its place among those of its shape.
func (f *baseFinder) pick(file string, t format.Tensor, nth int, sketch []uint64) (similar object.ID, err error) {
	shape := shapeKey(string(t.DType), t.Size)
	for _, key := range []string{shape + " " + file + " " + t.Name, shape + " " + t.Name} {
		if id, ok := f.byName[key]; ok {
			return id, nil
		}
	}
	if len(sketch) > 0 {
		if similar, err = f.batch.SimilarSpan(sketch); err != nil {
			return similar, err
		}
	}
	alike := f.byShape[shape]
	if len(alike) == 0 || slices.Contains(alike, similar) {
		return similar, nil
	}
	return alike[nth%len(alike)], nil
}
