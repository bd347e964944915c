package read

import (
	"iter"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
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

// locatedChunks is chunks, with the lookups made together. A stream also gets those of whole regions.
func (f *File) locatedChunks(from, to int64, streaming, once bool) iter.Seq2[placedChunk, error] {
	if f.reader.packs == nil {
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
			}
			f.locate(start, end, false) // many streams can push each other's regions out of the caches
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
	located.Do(func() {
		f.locate(regions.starts[region], regions.starts[region+1], once)
		if region > 0 && f.served.Load() > object.ChunkSize { // whoever has read less may want only a header
			f.fetchAhead(regions.starts[region-1])
		}
	})
}

func (f *File) locateInBackground(region int, once bool) {
	if regions := f.regions(); region+1 < len(regions.starts) && !regions.located.Contains(region) {
		go f.locateRegion(region, once)
	}
}

// locate looks up the spans and chunks of a range. The read that needs one reports any error.
// With together, those of small tensors will be read from their packs in stretches.
func (f *File) locate(from, to int64, together bool) {
	f.locatePieces(f.spans.List[f.spans.Find(from):f.spans.Find(to-1)+1], object.SpanKey, together)
	var chunks []object.Piece
	for chunk, err := range f.chunks(from, to) {
		if f.closed.Load() {
			return
		}
		if err == nil {
			chunks = append(chunks, chunk.Piece)
		}
	}
	f.locatePieces(chunks, object.ChunkKey, together)
}

func (f *File) locatePieces(pieces []object.Piece, keyOf func(object.ID) object.Key, together bool) {
	var all, small []object.Key
	for _, piece := range pieces {
		all = append(all, keyOf(piece.ID))
		if together && piece.Size <= chunks.SmallRead {
			small = append(small, keyOf(piece.ID))
		}
	}
	f.reader.packs.LocateAhead(all)
	f.reader.packs.ReadTogether(small)
}
