package index

import (
	"os"
	"sync"
)

// maxPinnedPages bounds the memory of a pin.
const maxPinnedPages = 4096

// pin is a snapshot that serves one transaction after another.
type pin struct {
	mu       sync.Mutex
	file     *os.File // nil until the first transaction
	snapshot snapshot
}

// Cached returns the same index, except that Read keeps the pages that it has
// read, which makes many small transactions much faster. So it may answer from
// any commit since the last call of unpin. That must be called at the end too.
func (x *Index) Cached() (pinned *Index, unpin func()) {
	if x.memory != nil {
		return x, func() {}
	}
	copied := *x
	copied.pin = &pin{}
	return &copied, func() {
		copied.pin.mu.Lock()
		defer copied.pin.mu.Unlock()
		copied.pin.drop()
	}
}

func (p *pin) drop() {
	if p.file != nil {
		_ = p.file.Close() // it was only read
	}
	p.file, p.snapshot = nil, snapshot{}
}

func (p *pin) once(path string, use func(*snapshot) error) (overtaken bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.file == nil {
		if p.file, err = openToRead(path); err != nil {
			return false, err
		}
		err = p.snapshot.start(p.file)
	}
	if len(p.snapshot.seen) > maxPinnedPages {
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
