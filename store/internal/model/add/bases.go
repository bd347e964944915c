package add

import (
	"fmt"
	"io"
	"slices"
	"sync"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
)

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

func (q *queuedSketches) hasAny(keys []uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(keys, func(key uint64) bool { return q.counts[key] > 0 })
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

// newTensor is a tensor that is being added.
type newTensor struct {
	format.Tensor
	file string
	// nth counts the new tensors of its shape before it.
	nth       int
	described relative.Tensor
	keys      relative.Keys
}

// find returns the best relative of t, whose chunk i is raw.
func (f *baseFinder) find(files format.Dir, t newTensor, i int, raw []byte) (relative.Relative, error) {
	file := &lateFile{dir: files, path: t.file}
	defer file.close()
	search := relative.Search{
		Batch: f.batch, Tensor: t.described, Keys: t.keys,
		Chunk: raw, Index: i, Data: io.NewSectionReader(file, t.Offset, t.Size),
	}
	similar, err := search.Similar()
	if err != nil {
		return relative.Relative{}, err
	}
	return search.Best(f.pick(t, similar))
}

// pick goes by the tensor's name in the chosen model, or else takes similar
// unless that leads out of the model, or else goes by its place among those of its shape.
func (f *baseFinder) pick(t newTensor, similar object.ID) object.ID {
	shape := shapeKey(string(t.DType), t.Size)
	for _, key := range []string{shape + " " + t.file + " " + t.Name, shape + " " + t.Name} {
		if id, ok := f.byName[key]; ok {
			return id
		}
	}
	alike := f.byShape[shape]
	if len(alike) == 0 || slices.Contains(alike, similar) {
		return similar
	}
	return alike[t.nth%len(alike)]
}

// lateFile opens a file anew if it is read, since the stream may have closed it by the time of a search.
type lateFile struct {
	dir  format.Dir
	path string
	file format.File
}

func (f *lateFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.file == nil {
		file, err := f.dir.Open(f.path)
		if err != nil {
			return 0, err
		}
		f.file = file
	}
	return f.file.ReadAt(p, offset)
}

func (f *lateFile) close() {
	if f.file != nil {
		f.file.Close()
	}
}
