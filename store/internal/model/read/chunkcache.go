package read

import (
	"slices"
	"sync"
	"time"

	"tensorfs/store/internal/storage/object"
)

// patience is how long a chunk may wait for its reader before it gives way to
// one decoded ahead. Without it, many streams would evict each other's work.
// A longer wait would let abandoned chunks hold up fast readers.
const patience = 2 * time.Second

// ChunkLoader fills dst with a chunk.
type ChunkLoader func(dst []byte, chunk object.Piece) error

// ChunkCache has a fixed number of buffers. Concurrent readers share one decode.
//
// The kernel's page cache keeps what has been read, so a chunk leaves once all
// its bytes have been served, and its buffer is used again.
type ChunkCache struct {
	capacity int
	mu       sync.Mutex
	entries  []*entry // oldest first
	free     [][]byte
}

type entry struct {
	chunk  object.Piece
	data   []byte
	once   sync.Once
	err    error
	users  int
	used   time.Time
	unread int64
}

// newChunkCache returns a cache of at most capacity chunks.
func newChunkCache(capacity int) *ChunkCache { return &ChunkCache{capacity: capacity} }

// Loan is part of a cached chunk.
type Loan struct {
	Data  []byte
	cache *ChunkCache
	entry *entry
}

// Return ends the use of Data. It must be called once.
func (l Loan) Return() { l.cache.unpin(l.entry, len(l.Data)) }

// MoveTo copies Data to p, and returns the loan.
func (l Loan) MoveTo(p []byte) {
	copy(p, l.Data)
	l.Return()
}

// Lend returns size bytes of a chunk, starting at offset. Unless admit is set it
// uses only a chunk that is here already. It returns false if it could not, for
// whatever reason: the caller's own attempt will find any error again.
func (c *ChunkCache) Lend(chunk object.Piece, offset int64, size int, load ChunkLoader, admit bool) (Loan, bool) {
	c.mu.Lock()
	e := c.find(chunk)
	if e == nil && admit && c.makeRoom(c.capacity, 0) {
		e = c.insert(chunk)
	}
	if e == nil {
		c.mu.Unlock()
		return Loan{}, false
	}
	e.users++
	c.mu.Unlock()
	if e.fill(load); e.err != nil {
		c.unpin(e, 0)
		return Loan{}, false
	}
	return Loan{e.data[offset:][:size], c, e}, true
}

// Prefetch starts to decode a chunk, unless that would leave readers too little room.
func (c *ChunkCache) Prefetch(chunk object.Piece, load ChunkLoader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.find(chunk) != nil || !c.makeRoom(c.capacity-c.capacity/3, patience) {
		return
	}
	e := c.insert(chunk)
	e.users++
	go func() {
		defer c.unpin(e, 0)
		e.fill(load)
	}()
}

func (e *entry) fill(load ChunkLoader) {
	e.once.Do(func() { e.err = load(e.data, e.chunk) })
}

func (c *ChunkCache) find(chunk object.Piece) *entry {
	if i := slices.IndexFunc(c.entries, func(e *entry) bool { return e.chunk == chunk }); i >= 0 {
		return c.entries[i]
	}
	return nil
}

// makeRoom evicts chunks that have been idle that long, until fewer than limit are left.
func (c *ChunkCache) makeRoom(limit int, idle time.Duration) bool {
	for len(c.entries) >= limit {
		i := slices.IndexFunc(c.entries, func(e *entry) bool { return e.users == 0 && time.Since(e.used) >= idle })
		if i < 0 {
			return false
		}
		c.evict(i)
	}
	return true
}

func (c *ChunkCache) insert(chunk object.Piece) *entry {
	if len(c.free) == 0 {
		c.free = append(c.free, make([]byte, object.ChunkSize))
	}
	e := &entry{chunk: chunk, data: c.free[len(c.free)-1][:chunk.Size], unread: chunk.Size}
	c.free, c.entries = c.free[:len(c.free)-1], append(c.entries, e)
	return e
}

func (c *ChunkCache) unpin(e *entry, served int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users, e.used, e.unread = e.users-1, time.Now(), e.unread-int64(served)
	if e.users == 0 && (e.unread <= 0 || e.err != nil) {
		c.evict(slices.Index(c.entries, e))
	}
}

func (c *ChunkCache) evict(i int) {
	c.free = append(c.free, c.entries[i].data)
	c.entries = slices.Delete(c.entries, i, i+1)
}
