// Package bufpool lends the byte slices that chunks pass through, so that a
// stream of them makes no garbage.
package bufpool

import (
	"sync"

	"tensorfs/store/internal/storage/object"
)

const (
	// Any chunk fits a large buffer, encoded or not.
	large = object.ChunkSize + object.ChunkSize/64
	// Hundreds of small chunks may be under way at once.
	small = 64 << 10
)

var (
	largeOnes = sync.Pool{New: func() any { return new(make([]byte, large)) }}
	// The source of a derived chunk takes several.
	hugeOnes  = sync.Pool{New: func() any { return new([]byte) }}
	smallOnes = sync.Pool{New: func() any { return new(make([]byte, small)) }}
)

// Borrow returns a buffer of the given length, with any content. An empty one has room for any chunk.
func Borrow(size int) *[]byte {
	pool := &largeOnes
	if 0 < size && size <= small {
		pool = &smallOnes
	} else if size > large {
		pool = &hugeOnes
	}
	buffer := pool.Get().(*[]byte)
	if cap(*buffer) < size {
		*buffer = make([]byte, (size+object.ChunkSize-1)&^(object.ChunkSize-1)) // so that it fits the next, whose size is near
	}
	*buffer = (*buffer)[:size]
	return buffer
}

// Return ends the use of a buffer.
func Return(buffer *[]byte) {
	if cap(*buffer) > large {
		hugeOnes.Put(buffer)
	} else if cap(*buffer) == large {
		largeOnes.Put(buffer)
	} else if cap(*buffer) == small {
		smallOnes.Put(buffer)
	}
}

// Shrink exchanges a buffer for a small one with the same bytes, if they fit.
func Shrink(buffer *[]byte) *[]byte {
	if len(*buffer) > small {
		return buffer
	}
	defer Return(buffer)
	smaller := Borrow(len(*buffer))
	copy(*smaller, *buffer)
	return smaller
}
