package index

import (
	"os"
	"sync"
)

// maxCachedPages bounds the memory of a pageCache.
const maxCachedPages = 4096

// pageCache is a snapshot that serves one transaction after another.
type pageCache struct {
	mu       sync.Mutex
	file     *os.File // nil until the first transaction
	snapshot snapshot
}

// Cached returns the same index, except that Read keeps the pages that it has
// read, which makes many small transactions much faster. So it may answer from
// any commit since the last call of reset. Call reset at the end too.
func (x *Index) Cached() (cached *Index, reset func()) {
	if x.memory != nil {
		return x, func() {}
	}
	copied := *x
	copied.cache = &pageCache{}
	return &copied, func() {
		copied.cache.mu.Lock()
		defer copied.cache.mu.Unlock()
		copied.cache.drop()
	}
}

func (p *pageCache) drop() {
	if p.file != nil {
		_ = p.file.Close() // it was only read
	}
	p.file, p.snapshot = nil, snapshot{}
}

func (p *pageCache) once(path string, use func(*snapshot) error) (overtaken bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.file == nil {
		if p.file, err = openToRead(path); err != nil {
			return false, err
		}
		err = p.snapshot.start(p.file)
	}
	if len(p.snapshot.seen) > maxCachedPages {
		clear(p.snapshot.seen)
	}
	if err == nil {
		err = use(&p.snapshot)
	}
	if overtaken = p.snapshot.overtaken; overtaken || err != nil {
		p.drop()
	}
	return overtaken, err
}
