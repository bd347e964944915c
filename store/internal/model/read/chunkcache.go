package read

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/storage/object"
)

// Only an abandoned chunk gives way to one that is decoded ahead, or many streams would evict each other's work.
// It is abandoned after maxIdle, or once so many other bytes of its file have been served: more if its reader is yet to come.
const (
	maxIdle           = 2 * time.Second
	maxPassedIfBegun  = maxStreams * object.ChunkSize
	maxPassedIfUnread = poolSize * object.ChunkSize
)

// A request asks for a part of a chunk of an open file.
type request struct {
	chunk object.Piece
	part  extent
	// wanted is how many of its bytes will be read.
	wanted int64
	// load fills dst with the part.
	load func(dst []byte) error
	// served counts the bytes that the file has given out.
	served *atomic.Int64
}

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
	owner   uint64
	chunk   object.Piece
	part    extent
	data    []byte
	load    func(dst []byte) error
	once    sync.Once
	err     error
	users   int
	unread  int64
	isBegun bool
	// used is when it was last asked for, and servedThen what served then said.
	used       time.Time
	served     *atomic.Int64
	servedThen int64
}

func (e *entry) use(r request) {
	e.users++
	e.served, e.servedThen = r.served, r.served.Load()
}

func (e *entry) isUnused() bool { return e.users == 0 }

func (e *entry) isAbandoned() bool {
	maxPassed := int64(maxPassedIfUnread)
	if e.isBegun {
		maxPassed = maxPassedIfBegun
	}
	return e.isUnused() && (e.served.Load()-e.servedThen > maxPassed || time.Since(e.used) >= maxIdle)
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

// lend returns some of r's part. Unless admit is set it
// uses only what is here already. It returns false if it could not, for
// whatever reason: the caller's own attempt will find any error again.
func (c *chunkCache) lend(r request, some extent, admit bool) (chunkLoan, bool) {
	c.mu.Lock()
	e := c.find(r.chunk, some)
	if e == nil && admit && (c.makeRoom(c.forAhead(), (*entry).isAbandoned) || c.makeRoom(c.capacity, (*entry).isUnused)) {
		e = c.insert(r)
	}
	if e == nil {
		c.mu.Unlock()
		return chunkLoan{}, false
	}
	e.use(r)
	c.mu.Unlock()
	if e.fill(); e.err != nil {
		c.done(e, 0)
		return chunkLoan{}, false
	}
	return chunkLoan{e.data[some.start-e.part.start:][:some.size()], c, e}, true
}

// forAhead is how many buffers may be taken for decoding ahead to go on. It leaves readers some room.
func (p *chunkPool) forAhead() int { return p.capacity - p.capacity/3 }

// prefetch starts to decode a chunk, if there is room.
func (c *chunkCache) prefetch(r request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.find(r.chunk, r.part) != nil || !c.makeRoom(c.forAhead(), (*entry).isAbandoned) {
		return
	}
	e := c.insert(r)
	e.use(r)
	go func() {
		defer c.done(e, 0)
		e.fill()
	}()
}

func (e *entry) fill() {
	e.once.Do(func() { e.err, e.load = e.load(e.data), nil })
}

func (c *chunkCache) find(chunk object.Piece, part extent) *entry {
	has := func(e *entry) bool { return e.owner == c.owner && e.chunk == chunk && e.part.contains(part) }
	if i := slices.IndexFunc(c.entries, has); i >= 0 {
		return c.entries[i]
	}
	return nil
}

// makeRoom evicts chunks that may go, until fewer than limit are left.
func (c *chunkCache) makeRoom(limit int, mayGo func(*entry) bool) bool {
	for len(c.entries) >= limit {
		i := slices.IndexFunc(c.entries, mayGo)
		if i < 0 {
			return false
		}
		c.evict(i)
	}
	return true
}

func (c *chunkCache) insert(r request) *entry {
	if len(c.free) == 0 {
		c.free = append(c.free, make([]byte, object.ChunkSize))
	}
	e := &entry{owner: c.owner, chunk: r.chunk, part: r.part, load: r.load, data: c.free[len(c.free)-1][:r.part.size()], unread: r.wanted}
	c.free, c.entries = c.free[:len(c.free)-1], append(c.entries, e)
	return e
}

func (c *chunkCache) done(e *entry, served int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users, e.used, e.unread = e.users-1, time.Now(), e.unread-int64(served)
	e.isBegun = e.isBegun || served > 0
	if e.users == 0 && (e.unread <= 0 || e.err != nil) {
		c.evict(slices.Index(c.entries, e))
	}
}

func (c *chunkCache) evict(i int) {
	c.free = append(c.free, c.entries[i].data)
	c.entries = slices.Delete(c.entries, i, i+1)
}
