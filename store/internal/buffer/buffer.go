// Package buffer lends the byte slices that chunks pass through, so that a
// stream of them makes no garbage.
package buffer

import (
	"sync"

	"tensorfs/store/internal/object"
)

// One capacity for all chunks, encoded or not, lets any buffer serve any.
const capacity = object.ChunkSize + object.ChunkSize/64

var pool = sync.Pool{New: func() any { return new([]byte) }}

// Borrow returns a buffer of the given length, with any content.
func Borrow(size int) *[]byte {
	buffer := pool.Get().(*[]byte)
	if cap(*buffer) < max(size, capacity) {
		*buffer = make([]byte, max(size, capacity))
	}
	*buffer = (*buffer)[:size]
	return buffer
}

// Return ends the use of a buffer.
func Return(buffer *[]byte) { pool.Put(buffer) }
