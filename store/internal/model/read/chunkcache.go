package read

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"tensorfs/store/internal/storage/object"
)

// maxIdle is how long a chunk may wait for its reader before it gives way to
// one decoded ahead. Without it, many streams would evict each other's work.
// A longer wait would let abandoned chunks hold up fast readers.
const maxIdle = 2 * time.Second

// chunkLoader fills dst with a chunk.
type chunkLoader func(dst []byte, chunk object.Piece) error

// chunkCache has a fixed number of buffers. Concurrent readers share one decode.
//
// The kernel's page cache keeps what has been read, so a chunk leaves once all
// its bytes have been served, and its buffer is used again.
type chunkCache struct {
	*chunkPool
	// owner tells its entries from those of the pool's other caches.
	owner uint64
}

// chunkPool has the buffers.
type chunkPool struct {
	capacity int
	mu       sync.Mutex
	entries  []*entry // oldest first
	free     [][]byte
}

type entry struct {
	owner  uint64
	chunk  object.Piece
	data   []byte
	once   sync.Once
	err    error
	users  int
	used   time.Time
	unread int64
}

// poolSize is in chunks.
const poolSize = 48

// localPool is shared, so that a daemon's memory does not grow with its mounts.
var localPool = &chunkPool{capacity: poolSize}

// newChunkCache returns a cache with a pool of its own.
func newChunkCache(capacity int) *chunkCache { return (&chunkPool{capacity: capacity}).newCache() }

func (p *chunkPool) newCache() *chunkCache { return &chunkCache{p, rand.Uint64()} }

// chunkLoan is part of a cached chunk.
type chunkLoan struct {
	Data  []byte
	cache *chunkCache
	entry *entry
}

// Return ends the use of Data. It must be called once.
func (l chunkLoan) Return() { l.cache.done(l.entry, len(l.Data)) }

// moveTo copies Data to p, and returns the loan.
func (l chunkLoan) moveTo(p []byte) {
	copy(p, l.Data)
	l.Return()
}

// lend returns size bytes of a chunk, starting at offset. Unless admit is set it
// uses only a chunk that is here already. It returns false if it could not, for
// whatever reason: the caller's own attempt will find any error again.
func (c *chunkCache) lend(chunk object.Piece, offset int64, size int, load chunkLoader, admit bool) (chunkLoan, bool) {
	c.mu.Lock()
	e := c.find(chunk)
	if e == nil && admit && c.makeRoom(c.capacity, 0) {
		e = c.insert(chunk)
	}
	if e == nil {
		c.mu.Unlock()
		return chunkLoan{}, false
	}
	e.users++
	c.mu.Unlock()
	if e.fill(load); e.err != nil {
		c.done(e, 0)
		return chunkLoan{}, false
	}
	return chunkLoan{e.data[offset:][:size], c, e}, true
}

// prefetch starts to decode a chunk, unless that would leave readers too little room.
func (c *chunkCache) prefetch(chunk object.Piece, load chunkLoader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.find(chunk) != nil || !c.makeRoom(c.capacity-c.capacity/3, maxIdle) {
		return
	}
	e := c.insert(chunk)
	e.users++
	go func() {
		defer c.done(e, 0)
		e.fill(load)
	}()
}

func (e *entry) fill(load chunkLoader) {
	e.once.Do(func() { e.err = load(e.data, e.chunk) })
}

func (c *chunkCache) find(chunk object.Piece) *entry {
	if i := slices.IndexFunc(c.entries, func(e *entry) bool { return e.owner == c.owner && e.chunk == chunk }); i >= 0 {
		return c.entries[i]
	}
	return nil
}

// makeRoom evicts chunks that have been idle that long, until fewer than limit are left.
func (c *chunkCache) makeRoom(limit int, idle time.Duration) bool {
	for len(c.entries) >= limit {
		i := slices.IndexFunc(c.entries, func(e *entry) bool { return e.users == 0 && time.Since(e.used) >= idle })
		if i < 0 {
			return false
		}
		c.evict(i)
	}
	return true
}

func (c *chunkCache) insert(chunk object.Piece) *entry {
	if len(c.free) == 0 {
		c.free = append(c.free, make([]byte, object.ChunkSize))
	}
	e := &entry{owner: c.owner, chunk: chunk, data: c.free[len(c.free)-1][:chunk.Size], unread: chunk.Size}
	c.free, c.entries = c.free[:len(c.free)-1], append(c.entries, e)
	return e
}

func (c *chunkCache) done(e *entry, served int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users, e.used, e.unread = e.users-1, time.Now(), e.unread-int64(served)
	if e.users == 0 && (e.unread <= 0 || e.err != nil) {
		c.evict(slices.Index(c.entries, e))
	}
}

func (c *chunkCache) evict(i int) {
	c.free = append(c.free, c.entries[i].data)
	c.entries = slices.Delete(c.entries, i, i+1)
}
