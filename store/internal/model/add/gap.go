package add

import (
	"errors"
	"io"

	"github.com/restic/chunker"

	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
)

// Bytes outside tensors are cut where their content says, so that an insertion
// costs one chunk. Every store must cut alike for remotes to share chunks.
const (
	gapPolynomial  = chunker.Pol(0x3df305dfb2a805)
	minGapChunk    = 128 << 10
	gapAverageBits = 18
	maxGapChunks   = 4096 // in one span
)

// gap queues bytes that lie outside every tensor.
func (s *stream) gap(r *io.SectionReader) error {
	for offset := int64(0); offset < r.Size(); {
		rest := io.NewSectionReader(r, offset, r.Size()-offset)
		keys := relative.GapKeys(rest.Size())
		if err := s.await(keys, keys); err != nil {
			return err
		}
		earlier, err := relative.EarlierGap(s.batch, rest)
		if err != nil {
			return err
		}
		var size int64
		if earlier != nil {
			size, err = s.cutLike(rest, earlier)
		} else {
			size, err = s.cutByContent(rest)
		}
		if err != nil {
			return err
		} else if size == 0 {
			return io.ErrUnexpectedEOF
		}
		if err := s.endSpan(keys); err != nil {
			return err
		}
		offset += size
	}
	return nil
}

// cutByContent queues the chunks of one span, and returns its size.
func (s *stream) cutByContent(r io.Reader) (size int64, err error) {
	if s.chunker == nil {
		s.chunker = chunker.New(r, gapPolynomial)
	}
	s.chunker.ResetWithBoundaries(r, gapPolynomial, minGapChunk, object.ChunkSize)
	s.chunker.SetAverageBits(gapAverageBits)
	for range maxGapChunks {
		space := bufpool.Borrow(0)
		chunk, err := s.chunker.Next(*space)
		if errors.Is(err, io.EOF) {
			bufpool.Return(space)
			break
		} else if err != nil {
			return 0, err
		}
		*space, size = chunk.Data, size+int64(len(chunk.Data))
		if err := s.chunk(bufpool.Shrink(space), codec.Bytes, 0, batch.NothingSimilar); err != nil {
			return 0, err
		}
	}
	return size, nil
}

// cutLike is cutByContent for the next checkpoint in an unknown container. Its
// content would be cut elsewhere, while a delta needs a base of its own size.
func (s *stream) cutLike(r io.ReaderAt, earlier object.Span) (size int64, err error) {
	for _, base := range earlier {
		space := bufpool.Borrow(int(base.Size))
		if n, err := r.ReadAt(*space, size); n < len(*space) {
			return 0, err
		}
		hint := codec.Guess(*space)
		if hint == codec.Ints {
			hint = codec.Bytes
		}
		if err := s.chunk(space, hint, 0, func() (pack.Delta, error) { return pack.Delta{Base: base.ID}, nil }); err != nil {
			return 0, err
		}
		size += base.Size
	}
	return size, nil
}
