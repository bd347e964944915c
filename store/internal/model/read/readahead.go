package read

import (
	"runtime"
	"sync"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// Readahead says how to read from some Objects.
type Readahead struct {
	// Ahead is the most bytes that are decoded ahead of a sequential reader.
	Ahead int64
	// WholeChunks says that part of a chunk costs as much as all of it, so the rest is worth keeping.
	WholeChunks bool
}

// An unprivileged mount cannot raise the kernel's readahead above 128 KiB, so
// without decoding ahead one core would work while the reader waits.
var localReadahead = Readahead{Ahead: int64(min(16, 6+runtime.GOMAXPROCS(0))) * object.ChunkSize}

const maxStreams = 16

// streams recognises sequential reads, also where several threads share a file
// and the kernel's requests arrive a little out of order.
type streams struct {
	mu     sync.Mutex
	recent [maxStreams]stream
	next   int
}

type stream struct {
	end   int64 // of its furthest read
	read  int64 // bytes so far
	ahead int64 // up to where decoding has been started
}

// observe notes a read and returns the range to start decoding.
func (s *streams) observe(start, end, limit int64) (from, to int64, streaming bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.recent {
		known := &s.recent[i]
		// A stream earns its tolerance, so that random reads do not pass for one.
		slack := min(known.read, 8*object.ChunkSize)
		if known.read == 0 || start > known.end+slack || end < known.end-slack {
			continue
		}
		known.end = max(known.end, end)
		known.read += end - start
		if known.read <= codec.FrameSize {
			return 0, 0, false
		}
		from = max(known.ahead, known.end)
		to = known.end + min(limit, 2*known.read)
		known.ahead = max(from, to)
		return from, to, true
	}
	s.recent[s.next] = stream{end: end, read: end - start}
	s.next = (s.next + 1) % len(s.recent)
	return 0, 0, false
}

// decodeAhead reports whether a read continues a stream, and if so starts on what follows it.
func (f *File) decodeAhead(start, end int64, load chunkLoader) bool {
	if start >= end {
		return false
	}
	from, to, streaming := f.streams.observe(start, end, f.reader.readahead.Ahead)
	if to = min(to, f.Size()); from < to {
		f.prefetch(from, to, load)
	}
	return streaming
}

// prefetch starts on the large chunks that begin in a range. The read that gets there reports any error.
func (f *File) prefetch(from, to int64, load chunkLoader) {
	for i := f.spans.Find(from); i < len(f.spans.List) && f.spans.Starts[i] < to; i++ {
		if f.spans.List[i].Size <= codec.FrameSize {
			continue
		}
		for chunk, err := range f.chunks(max(from, f.spans.Starts[i]), min(to, f.spans.Starts[i+1])) {
			if err == nil && chunk.start >= from && chunk.Size > codec.FrameSize {
				f.reader.chunks.prefetch(chunk.Piece, load)
			}
		}
	}
}
