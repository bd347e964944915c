package direct

import (
	"bytes"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/hub/internal/upstream"
)

const (
	blockSize  = 16 << 10
	keptBlocks = 1024
	mostAtOnce = 256 // blocks
)

type blockKey struct {
	path   string
	number int64
}

// peeker reads any part of a file with a request of its own. Nothing checks those bytes, so
// they serve to find tensors and their relatives. Any that are stored must agree with the download.
type peeker struct {
	from *upstream.Peeker
	file upstream.Entry
	// blocks is shared by all files.
	blocks *lru.Cache[blockKey, []byte]

	mu sync.Mutex
	// next is the block after the last request, which was for count blocks.
	next, count int64
}

// ReadAt stays within the file.
func (r *peeker) ReadAt(p []byte, offset int64) (n int, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for n < len(p) {
		at := offset + int64(n)
		block, ok := r.blocks.Get(blockKey{r.file.Path, at / blockSize})
		if !ok {
			if block, err = r.fetch(at / blockSize); err != nil {
				return n, err
			}
		}
		n += copy(p[n:], block[at%blockSize:])
	}
	return n, nil
}

// fetch takes ever more blocks at once while a long header is read.
func (r *peeker) fetch(number int64) (first []byte, err error) {
	if number != r.next {
		r.count = 0
	}
	r.count = min(max(1, 4*r.count), mostAtOnce)
	r.next = number + r.count
	data := make([]byte, min(r.count*blockSize, r.file.Size-number*blockSize))
	if err := r.from.Peek(data, number*blockSize); err != nil {
		return nil, err
	}
	for block := range slices.Chunk(data, blockSize) {
		r.blocks.Add(blockKey{r.file.Path, number}, bytes.Clone(block))
		number++
	}
	return data[:min(blockSize, len(data))], nil
}
