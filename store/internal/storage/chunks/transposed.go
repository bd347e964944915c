package chunks

import (
	"bytes"
	"sync"
	"weak"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/pack"
)

// transposedSources keeps the last sources of transposed tensors, since every frame needs all of its source.
// Its pointers are weak, so that an idle mount holds none.
type transposedSources struct {
	mu     sync.Mutex
	recent *lru.Cache[pack.Delta, weak.Pointer[wholeSource]]
}

type wholeSource struct {
	read sync.Once
	data []byte
	err  error
}

func newTransposedSources() *transposedSources {
	recent, _ := lru.New[pack.Delta, weak.Pointer[wholeSource]](8) // it fails only for a size below 1
	return &transposedSources{recent: recent}
}

func (t *transposedSources) source(r Reader, d pack.Delta, size int, once bool) (codec.Base, error) {
	s := newSource(d, size).Base
	d.Index = 0
	whole := t.entry(d)
	whole.read.Do(func() {
		r.transposed = nil
		read, err := r.readSource(d, size, 0, size, once)
		whole.data, whole.err = bytes.Clone(read.Source), err
		read.Close()
	})
	if whole.err != nil {
		t.recent.Remove(d)
	}
	s.Source = whole.data
	return s, whole.err
}

func (t *transposedSources) entry(d pack.Delta) *wholeSource {
	t.mu.Lock()
	defer t.mu.Unlock()
	known, _ := t.recent.Get(d)
	whole := known.Value()
	if whole == nil {
		whole = new(wholeSource)
		t.recent.Add(d, weak.Make(whole))
	}
	return whole
}
