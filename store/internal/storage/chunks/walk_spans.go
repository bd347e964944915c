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
	pack        pack.Name
	offset, end int64
	// data is borrowed. It is nil after a failed read, which is not tried again for each span.
	data *[]byte
	// raw is room for a decoded span.
	raw []byte
}

// loadSpan loads the span of entry, and reads ahead for the objects that are wanted after it.
func (w *Walk) loadSpan(entry pack.Entry, next []pack.Location) (object.Span, error) {
	run, at := &w.spans, entry.Location
	if !run.has(at) {
		w.readRun(at, next)
	}
	if run.data != nil && !at.IsDelta() {
		raw, err := Decode(run.raw[:0], entry.Key, Place{Location: at}, (*run.data)[at.Offset-run.offset:][:at.Length], nil)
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
	return at.Pack == r.pack && at.Offset >= r.offset && at.Offset+at.Length <= r.end
}

func (r *spanRun) drop() {
	if r.data != nil {
		bufpool.Return(r.data)
	}
	*r = spanRun{raw: r.raw}
}

// readRun leaves any error for the read of a single span to meet.
func (w *Walk) readRun(first pack.Location, next []pack.Location) {
	end := first.Offset + first.Length
	for _, at := range next {
		if at.Pack != first.Pack || at.Offset < first.Offset || at.Offset > end+maxSpanGap || at.Offset+at.Length > first.Offset+maxSpanRun {
			break
		}
		end = max(end, at.Offset+at.Length)
	}
	run := &w.spans
	run.drop()
	run.pack, run.offset, run.end = first.Pack, first.Offset, end
	file, err := w.files.Open(first.Pack.Path())
	if err != nil {
		return
	}
	defer file.Close()
	data := bufpool.Borrow(int(end - first.Offset))
	if _, err := file.ReadAt(*data, first.Offset); err != nil {
		bufpool.Return(data)
		return
	}
	run.data = data
}
