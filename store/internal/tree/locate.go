package tree

import (
	"iter"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/object"
)

// A region is a part of a file whose objects are looked up at once, so that they
// share a transaction and the index's pages. It ends at either of these limits.
const (
	regionSpans = 1024
	regionSize  = 16 * object.ChunkSize
)

// regions divides a file.
type regions struct {
	// starts has the offset of each region, and then the file's size.
	starts []int64
	// located has those that streams have come to lately.
	located *lru.Cache[int, *sync.Once]
}

func regionsOf(spans *object.Pieces) regions {
	starts := []int64{0}
	for start := int64(0); start < spans.Size(); {
		start = min(start+regionSize, spans.Starts[min(spans.Find(start)+regionSpans, len(spans.List))])
		starts = append(starts, start)
	}
	located, _ := lru.New[int, *sync.Once](2 * maxStreams) // it fails only for a size below 1
	return regions{starts, located}
}

// find returns the region that holds offset.
func (r regions) find(offset int64) int {
	next, _ := slices.BinarySearch(r.starts, offset+1)
	return next - 1
}

// locatedChunks is chunks, with the lookups made together. A stream gets those
// of whole regions, and any other read only its own.
func (f *File) locatedChunks(from, to int64, streaming, once bool) iter.Seq2[placedChunk, error] {
	if f.shelf.locateAhead == nil {
		return f.chunks(from, to)
	}
	return func(yield func(placedChunk, error) bool) {
		regions := f.regions()
		for start := from; start < to; {
			region := regions.find(start)
			end := min(to, regions.starts[region+1])
			if streaming {
				f.locateRegion(region, once)
				f.locateInBackground(region+1, once)
			} else {
				f.locate(start, end, once)
			}
			// The last chunk may reach into the next region.
			for chunk, err := range f.chunks(start, end) {
				if !yield(chunk, err) || err != nil {
					return
				}
				start = chunk.start + chunk.Size
			}
		}
	}
}

func (f *File) locateRegion(region int, once bool) {
	regions, located := f.regions(), new(sync.Once)
	if earlier, found, _ := regions.located.PeekOrAdd(region, located); found {
		located = earlier
	}
	located.Do(func() { f.locate(regions.starts[region], regions.starts[region+1], once) })
}

// locateInBackground does nothing while it is busy with another region: a later read will call again.
func (f *File) locateInBackground(region int, once bool) {
	regions := f.regions()
	if region+1 == len(regions.starts) || regions.located.Contains(region) || !f.background.TryLock() {
		return
	}
	go func() {
		defer f.background.Unlock()
		f.locateRegion(region, once)
	}()
}

// locate looks up the spans and chunks of a range. The read that needs one reports any error.
func (f *File) locate(from, to int64, once bool) {
	var spans, chunks []object.Key
	for _, span := range f.spans.List[f.spans.Find(from) : f.spans.Find(to-1)+1] {
		spans = append(spans, object.SpanKey(span.ID))
	}
	f.shelf.locateAhead(spans, once)
	for chunk, err := range f.chunks(from, to) {
		if err == nil {
			chunks = append(chunks, object.ChunkKey(chunk.ID))
		}
	}
	f.shelf.locateAhead(chunks, once)
}
