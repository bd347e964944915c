package relative

import (
	"io"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// GapKeys returns the keys of a span of bytes that no parser has claimed, of which size remain from its start.
// Checkpoints with one layout have one size.
func GapKeys(size int64) []uint64 {
	if size < object.ChunkSize {
		return nil
	}
	return saltWith([]uint64{0}, codec.Bytes, size)
}

// EarlierGap returns a held span that has floats like those at the start of gap, in the same places, or nil.
func EarlierGap(b *batch.Batch, gap *io.SectionReader) (earlier object.Span, err error) {
	keys := GapKeys(gap.Size())
	if keys == nil {
		return nil, nil
	}
	err = b.Reading(func() error {
		ids, err := b.SimilarSpans(keys, similarPerKey)
		if err != nil {
			return err
		}
		for _, id := range ids {
			span, err := chunks.Loader(b.Reader().Load).Span(id)
			isLike := false
			if err == nil {
				isLike, err = isLikeGap(b.Reader(), span, gap)
			}
			if isLike {
				earlier = span
			}
			if err = unlessDamage(err); isLike || err != nil {
				return err
			}
		}
		return nil
	})
	return earlier, err
}

// isLikeGap compares a frame in the middle, far from any header.
func isLikeGap(reader chunks.Reader, span object.Span, gap *io.SectionReader) (bool, error) {
	pieces, middle := object.NewPieces(span), len(span)/2
	if len(span) == 0 || pieces.Size() > gap.Size() {
		return false, nil
	}
	raw, err := format.ReadAt(gap, pieces.Starts[middle], min(span[middle].Size, codec.FrameSize))
	if err != nil {
		return false, err
	}
	hint := codec.Guess(raw)
	if hint == codec.Ints {
		return false, nil
	}
	held := make([]byte, len(raw))
	if err := reader.ReadFrames(held, span[middle], 0, false); err != nil {
		return false, err
	}
	_, isDelta, err := codec.EncodeAgainst(nil, object.ID{}, raw, hint, codec.Base{Source: held})
	return isDelta, err
}
