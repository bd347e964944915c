package read

import (
	"os"
	"sync"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// safetensors maps a file and touches the first byte of each tensor, before it reads any. For each the kernel asks
// for a window around that byte, and waits. Decoding the next windows ahead lets all cores and the disk work meanwhile.

const (
	hopsAhead = 6
	// A reader counts as hopping with a score of minHops.
	minHops, maxHops = 2, 4
	maxWindow        = 4 * codec.FrameSize
)

// hops recognises such a reader.
type hops struct {
	mu    sync.Mutex
	score int
	// end is that of the last read, and ahead that of the last window that has been started on.
	end, ahead int64
	window     int64
}

// observe notes a read and returns the windows to start decoding.
func (h *hops) observe(read extent, spans *object.Pieces) (windows []extent, isHopping bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	next := startFrom(spans, h.end)
	switch {
	case read.start < h.end || next < read.start || next >= read.end || read.size() > maxWindow:
		h.score, h.ahead, h.window = 0, 0, 0
	case read.start == h.end:
		h.score = max(h.score-1, 0)
	default:
		h.score, h.window = min(h.score+1, maxHops), read.size()
	}
	if h.end = read.end; h.score < minHops {
		return nil, false
	}
	page := int64(os.Getpagesize())
	for end, i := read.end, 0; i < hopsAhead && startFrom(spans, end) < spans.Size(); i++ {
		middle := startFrom(spans, end) / page * page
		window := extent{middle - h.window/2, middle + max(h.window/2, page)}.within(extent{end, spans.Size()})
		if end = window.end; end > h.ahead {
			windows, h.ahead = append(windows, window), end
		}
	}
	return windows, true
}

// startFrom returns the first start of a span at offset or later, or else the end of the last.
func startFrom(spans *object.Pieces, offset int64) int64 {
	if offset <= 0 {
		return 0
	}
	return spans.Starts[min(spans.Find(offset-1)+1, len(spans.List))]
}
