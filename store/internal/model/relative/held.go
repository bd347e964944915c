package relative

import (
	"fmt"
	"io"

	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// SearchHeld prepares the search for a tensor that the store has, in the given chunks. It must have signs.
func SearchHeld(b *batch.Batch, t Tensor, span object.Span) (*Search, error) {
	if len(span) == 0 || span[0].Size != min(t.Size, object.ChunkSize) {
		return nil, fmt.Errorf("%w: a tensor is not cut as one", chunks.ErrDamaged)
	}
	first := make([]byte, span[0].Size)
	if err := b.Reader().ReadFrames(first, span[0], 0, false); err != nil {
		return nil, err
	}
	keys := Keys{signs: t.signs(first), hint: t.Hint}
	return &Search{Batch: b, Tensor: t, Keys: keys, Chunk: first, Data: &heldData{reader: b.Reader(), span: span}}, nil
}

// heldData reads a few bytes at a time of a tensor in the store.
type heldData struct {
	reader chunks.Reader
	span   object.Span
	// frame is the last that was read, and start its offset.
	frame []byte
	start int64
}

func (h *heldData) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at < h.start || at >= h.start+int64(len(h.frame)) {
			if err := h.read(at); err != nil {
				return n, err
			}
		}
		n += copy(p[n:], h.frame[at-h.start:])
	}
	return n, nil
}

func (h *heldData) read(offset int64) error {
	i, within := offset/object.ChunkSize, offset%object.ChunkSize
	if i >= int64(len(h.span)) || within >= h.span[i].Size {
		return io.EOF
	}
	first := within / codec.FrameSize
	frame := make([]byte, min(codec.FrameSize, h.span[i].Size-first*codec.FrameSize))
	if err := h.reader.ReadFrames(frame, h.span[i], int(first), false); err != nil {
		return err
	}
	h.frame, h.start = frame, offset-offset%codec.FrameSize
	return nil
}
