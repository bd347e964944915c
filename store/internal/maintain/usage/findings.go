package usage

import (
	"slices"

	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// finding says that a holder needs an object, or has it in a file.
type finding struct {
	number int32
	// size and inTensor are set only for a chunk in a file.
	size                  uint32
	needs, uses, inTensor bool
}

// finder turns what one holder's walk meets into findings. Several may run at once.
type finder struct {
	walk *chunks.Walk
	list *tables.ObjectList
	// found is for the caller to take.
	found []finding
	// isPage, if set, picks the layouts that have the store's own lists, and no user's file.
	isPage func(layout object.ID) bool

	// tensorSpans tells weights from headers, tokenizers and licences, which unrelated models share too.
	tensorSpans, pageSpans map[object.ID]bool
	// last is the layout or span whose content comes next.
	last object.ID
	// waiting chunks get their numbers once the walk has located them all, and so has them in the processor's cache.
	waiting []waitingChunk
}

type waitingChunk struct {
	id object.ID
	finding
}

// follow returns a finder for what w finds from now on.
func (m *meter) follow(w *chunks.Walk) *finder {
	f := &finder{walk: w, list: m.list, pageSpans: map[object.ID]bool{}}
	w.OnLayout, w.OnObject, w.OnChunk = f.onLayout, f.onObject, f.onChunk
	return f
}

// visit adds to found what is under a layout, and has not been found before.
func (f *finder) visit(layout object.ID) error {
	defer f.numberWaiting()
	return f.walk.Visit(object.LayoutKey(layout))
}

func (f *finder) onLayout(layout *object.Layout) {
	for _, file := range layout.Files {
		// A span gives one finding, and each of its chunks two.
		f.found, f.waiting = slices.Grow(f.found, 3*len(file.Spans)+2), slices.Grow(f.waiting, len(file.Spans))
		if f.tensorSpans == nil {
			f.tensorSpans = make(map[object.ID]bool, len(file.Tensors))
		}
		spans := object.NewPieces(file.Spans)
		for _, t := range file.Tensors {
			if id, found := tensor.SpanOf(t, spans); found {
				f.tensorSpans[id] = true
			}
		}
	}
	if f.isPage != nil && f.isPage(f.last) && len(layout.Files) == 1 {
		for _, span := range layout.Files[0].Spans {
			f.pageSpans[span.ID] = true
		}
	}
}

func (f *finder) onObject(entry pack.Entry) {
	isChunk := entry.Key.Kind == object.KindChunk
	if isChunk {
		f.numberWaiting()
	} else {
		f.last = entry.Key.ID
	}
	f.found = append(f.found, finding{number: int32(f.list.Number(entry.Key)), needs: true, uses: !isChunk})
}

func (f *finder) onChunk(chunk object.Piece) {
	used := finding{uses: true, inTensor: f.tensorSpans[f.last]}
	if !f.pageSpans[f.last] {
		used.size = uint32(chunk.Size)
	}
	f.waiting = append(f.waiting, waitingChunk{chunk.ID, used})
}

func (f *finder) numberWaiting() {
	for _, chunk := range f.waiting {
		chunk.number = int32(f.list.Number(object.ChunkKey(chunk.id)))
		f.found = append(f.found, chunk.finding)
	}
	f.waiting = f.waiting[:0]
}
