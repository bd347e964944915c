package chunks

import (
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
)

const (
	// maxSpanGap is how many bytes cost about as much to copy as a read of its own.
	maxSpanGap = 8 << 10
	maxSpanRun = 256 << 10
)

// spanRun is a part of a pack with the next spans of a walk. Those of small tensors lie so close that one read gets many.
type spanRun struct {
	pack   pack.Name
	offset int64
	// data lies in space, which is borrowed.
	data  []byte
	space *[]byte
	// raw is room for a decoded span.
	raw []byte
}

// loadSpan loads the span of entry, and reads ahead for the objects that are wanted after it.
func (w *Walk) loadSpan(entry pack.Entry, next []pack.Location) (object.Span, error) {
	run, at := &w.spans, entry.Location
	if !run.has(at) {
		w.readRun(at, next)
	}
	if run.has(at) && !at.IsDelta() {
		raw, err := Decode(run.raw[:0], entry.Key, Place{Location: at}, run.data[at.Offset-run.offset:][:at.Length], nil)
		if err == nil {
			run.raw = raw
			if span, err := object.DecodeSpan(raw); err == nil {
				return span, nil
			}
		}
	}
	return w.loaderOf(entry).Span(entry.Key.ID) // it turns to parity, and says what is wrong
}

func (r *spanRun) has(at pack.Location) bool {
	return at.Pack == r.pack && at.Offset >= r.offset && at.Offset+at.Length <= r.offset+int64(len(r.data))
}

func (r *spanRun) drop() {
	if r.space != nil {
		bufpool.Return(r.space)
	}
	r.data, r.space = nil, nil
}

// readRun leaves the run empty after an error.
func (w *Walk) readRun(first pack.Location, next []pack.Location) {
	end := first.Offset + first.Length
	for _, at := range next {
		if at.Pack != first.Pack || at.Offset < first.Offset || at.Offset > end+maxSpanGap || at.Offset+at.Length > first.Offset+maxSpanRun {
			break
		}
		end = max(end, at.Offset+at.Length)
	}
	run, size := &w.spans, int(end-first.Offset)
	run.drop()
	run.pack, run.offset, run.space = first.Pack, first.Offset, bufpool.Borrow(size)
	file, err := w.files.Open(first.Pack.Path())
	if err != nil {
		return
	}
	defer file.Close()
	if _, err := file.ReadAt(*run.space, first.Offset); err == nil {
		run.data = *run.space
	}
}
