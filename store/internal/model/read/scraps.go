package read

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxScraps bounds the bytes of all files' scraps.
	maxScraps = 32 << 20
	// keepScraps ends the wait for a reader that has mapped a file and wants no more of it.
	keepScraps = 30 * time.Second
)

var scrapBytes atomic.Int64

// scraps keeps what a hop's window leaves of its first and last frame, so that those are not read and decoded twice.
type scraps struct {
	mu sync.Mutex
	// heads are the starts of frames, by where they start in the file. tails are the ends, by where they end.
	heads, tails map[int64][]byte
	expiry       *time.Timer
	isClosed     bool
}

// keep takes frames that start at offset, of which part has been used.
func (s *scraps) keep(frames []byte, offset int64, part extent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return
	} else if s.heads == nil {
		s.expiry = time.AfterFunc(keepScraps, s.close)
		s.heads, s.tails = map[int64][]byte{}, map[int64][]byte{}
	}
	s.put(s.heads, offset, frames[:part.start-offset])
	s.put(s.tails, offset+int64(len(frames)), frames[part.end-offset:])
}

func (s *scraps) put(into map[int64][]byte, at int64, data []byte) {
	if len(data) > 0 && into[at] == nil && scrapBytes.Load()+int64(len(data)) <= maxScraps {
		scrapBytes.Add(int64(len(data)))
		into[at] = bytes.Clone(data)
	}
}

// take fills the ends of dst, which is for part, and returns what is left. The first frame of part
// ends at firstEnd, and the last starts at lastStart. A scrap goes once it has been used.
func (s *scraps) take(dst []byte, part extent, firstEnd, lastStart int64) ([]byte, extent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if tail, need := s.tails[firstEnd], firstEnd-part.start; need <= int64(len(tail)) {
		n := copy(dst, tail[int64(len(tail))-need:])
		dst, part.start = dst[n:], part.start+int64(n)
		dropScrap(s.tails, firstEnd)
	}
	if head, need := s.heads[lastStart], part.end-lastStart; lastStart >= part.start && need <= int64(len(head)) {
		copy(dst[lastStart-part.start:], head)
		dst, part.end = dst[:lastStart-part.start], lastStart
		dropScrap(s.heads, lastStart)
	}
	return dst, part
}

func dropScrap(from map[int64][]byte, at int64) {
	scrapBytes.Add(-int64(len(from[at])))
	delete(from, at)
}

func (s *scraps) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed = true; s.expiry != nil {
		s.expiry.Stop()
	}
	for _, some := range []map[int64][]byte{s.heads, s.tails} {
		for at := range some {
			dropScrap(some, at)
		}
	}
}
