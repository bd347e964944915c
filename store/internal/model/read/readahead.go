package read

import (
	"iter"
	"runtime"
	"sync"

	"tensorfs/store/internal/storage/chunks"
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
	// firstEnd is the end of the span in which it began.
	firstEnd int64
}

// observe notes a read, whose last span ends at spanEnd, and returns the range to start decoding.
func (s *streams) observe(start, end, spanEnd, limit int64) (from, to int64, streaming bool) {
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
		// Its reader may want only one tensor, so a stream earns anew what is decoded beyond that.
		to = min(known.end+min(limit, 2*known.read), known.firstEnd+max(0, known.end-known.firstEnd)*3/2)
		known.ahead = max(from, to)
		return from, to, true
	}
	s.recent[s.next] = stream{end: end, read: end - start, firstEnd: spanEnd}
	s.next = (s.next + 1) % len(s.recent)
	return 0, 0, false
}

// decodeAhead starts on what is likely to be read next, and reports whether this read continues a stream.
func (f *File) decodeAhead(read extent, once bool) bool {
	if read.size() == 0 {
		return false
	}
	if once && f.decodeAheadOfHops(read) {
		return false
	}
	from, to, streaming := f.streams.observe(read.start, read.end, startFrom(f.spans, read.end), f.reader.readahead.Ahead)
	for chunk := range f.largeChunks(extent{from, to}) {
		if chunk.start >= from {
			f.prefetch(chunk, chunk.extent(), purposeOf(once))
		}
	}
	return streaming
}

// decodeAheadOfHops reports whether the reader hops, and if so starts on its next windows.
func (f *File) decodeAheadOfHops(read extent) bool {
	windows, isHopping := f.hops.observe(read, f.spans)
	if isHopping && f.reader.packs != nil && f.reader.packs.Backup.Evicts() {
		if region := int64(f.regions().find(read.start)) + 1; f.hopRegion.Swap(region) != region {
			go f.fetchAhead(read.start)
		}
	}
	for _, window := range windows {
		for chunk := range f.largeChunks(window) {
			f.prefetch(chunk, window.within(chunk.extent()), hop)
		}
	}
	return isHopping
}

// largeChunks yields the chunks in a range that are worth a goroutine. The read that gets there reports any error.
func (f *File) largeChunks(in extent) iter.Seq[placedChunk] {
	return func(yield func(placedChunk) bool) {
		for i := f.spans.Find(in.start); in.size() > 0 && i < len(f.spans.List) && f.spans.Starts[i] < in.end; i++ {
			if f.spans.List[i].Size <= chunks.SmallRead {
				continue
			}
			for chunk, err := range f.chunks(max(in.start, f.spans.Starts[i]), min(in.end, f.spans.Starts[i+1])) {
				if err == nil && chunk.Size > chunks.SmallRead && !yield(chunk) {
					return
				}
			}
		}
	}
}

func (f *File) prefetch(chunk placedChunk, part extent, why purpose) {
	if rest, count := f.toDecode(chunk, part); count > 0 {
		f.reader.chunks.prefetch(f.request(chunk, rest, count, why))
	}
}
