package read

import (
	"fmt"
	"io"
	"io/fs"
	"iter"
	"sync"
	"sync/atomic"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
)

// File is an open stored file or tensor. Its methods may be called concurrently.
type File struct {
	reader  *Reader
	spans   *object.Pieces
	streams streams
	regions func() regions
	// closed ends the lookups that run ahead of a stream.
	closed atomic.Bool
	unpin  func()
}

// newFile reads spans, which the caller keeps from gc until unpin is called.
func (r *Reader) newFile(spans []object.Piece, unpin func()) *File {
	f := &File{reader: r, spans: object.NewPieces(spans), unpin: sync.OnceFunc(unpin)}
	f.regions = sync.OnceValue(func() regions { return regionsOf(f.spans) })
	return f
}

// Size returns the file's length.
func (f *File) Size() int64 { return f.spans.Size() }

// Close lets gc have what only this file kept.
func (f *File) Close() error {
	f.closed.Store(true)
	f.unpin()
	return nil
}

// ReadAt implements io.ReaderAt.
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	return f.read(p, offset, false, func(at int, loan chunkLoan) { loan.moveTo(p[at:]) })
}

// LendAt returns len(p) bytes as parts, which lie in p or in the cache and are valid until done is called.
func (f *File) LendAt(p []byte, offset int64) (parts [][]byte, done func(), err error) {
	const smallestPart = 16 << 10 // keeps the parts of a reply within what writev takes
	var loans []chunkLoan
	given := 0
	_, err = f.read(p, offset, true, func(at int, loan chunkLoan) {
		if len(loan.Data) < smallestPart {
			loan.moveTo(p[at:])
			return
		}
		parts = append(parts, p[given:at], loan.Data)
		loans = append(loans, loan)
		given = at + len(loan.Data)
	})
	done = sync.OnceFunc(func() {
		for _, loan := range loans {
			loan.Return()
		}
	})
	if err != nil {
		done()
		return nil, nil, err
	}
	return append(parts, p[given:]), done, nil
}

// read fills p, except where it hands cached bytes to take instead.
// once says that the caller keeps what it gets, and will not ask again.
func (f *File) read(p []byte, offset int64, once bool, take func(at int, loan chunkLoan)) (n int, err error) {
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	end := offset + min(int64(len(p)), f.Size()-offset)
	load := func(dst []byte, chunk object.Piece) error { return f.reader.objects.ReadFrames(dst, chunk, 0, once) }
	streaming := f.decodeAhead(offset, end, load)
	keepRest := streaming || f.reader.readahead.WholeChunks
	for chunk, err := range f.locatedChunks(offset, end, streaming, once) {
		if err != nil {
			return n, err
		}
		from := offset + int64(n) - chunk.start
		part := p[n:][:min(chunk.Size, end-chunk.start)-from]
		whole := int64(len(part)) == chunk.Size
		if loan, ok := f.reader.chunks.lend(chunk.Piece, from, len(part), load, keepRest && !whole); ok {
			take(n, loan)
		} else if whole {
			err = load(part, chunk.Piece)
		} else {
			err = f.readPart(part, chunk.Piece, from)
		}
		if err != nil {
			return n, err
		}
		n += len(part)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// readPart decodes only the frames that p needs.
func (f *File) readPart(p []byte, chunk object.Piece, offset int64) error {
	first := offset / codec.FrameSize
	last := (offset + int64(len(p)) - 1) / codec.FrameSize
	start, end := first*codec.FrameSize, min(chunk.Size, (last+1)*codec.FrameSize)
	frames := bufpool.Borrow(int(end - start))
	defer bufpool.Return(frames)
	if err := f.reader.objects.ReadFrames(*frames, chunk, int(first), false); err != nil {
		return err
	}
	copy(p, (*frames)[offset-start:])
	return nil
}

// placedChunk is a chunk and its offset in a file.
type placedChunk struct {
	object.Piece
	start int64
}

// chunks yields the chunks that overlap a range of the file.
func (f *File) chunks(from, to int64) iter.Seq2[placedChunk, error] {
	return func(yield func(placedChunk, error) bool) {
		for i := f.spans.Find(from); from < to && i < len(f.spans.List) && f.spans.Starts[i] < to; i++ {
			chunks, err := f.chunksOfSpan(i)
			if err != nil {
				yield(placedChunk{}, err)
				return
			}
			start := f.spans.Starts[i]
			for j := chunks.Find(from - start); j < len(chunks.List) && start+chunks.Starts[j] < to; j++ {
				if !yield(placedChunk{chunks.List[j], start + chunks.Starts[j]}, nil) {
					return
				}
			}
		}
	}
}

func (f *File) chunksOfSpan(i int) (*object.Pieces, error) {
	span := f.spans.List[i]
	pieces, err := f.reader.chunksOf(span.ID)
	if err == nil && pieces.Size() != span.Size {
		return nil, chunks.Damaged(object.SpanKey(span.ID), fmt.Errorf("it has %d bytes, not %d", pieces.Size(), span.Size))
	}
	return pieces, err
}
