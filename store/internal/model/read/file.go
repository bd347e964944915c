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
	hops    hops
	given   given
	scraps  scraps
	regions func() regions
	// hopRegion is the region, counted from 1, in which a hop has last had packs fetched.
	hopRegion atomic.Int64
	// closed ends the lookups that run ahead of a stream.
	closed atomic.Bool
	// served lies apart, so that a cached chunk does not keep the file in memory.
	served *atomic.Int64
	// stored is nil unless this is a whole file of the store itself.
	stored *storedFile
	unpin  func()
}

// newFile reads spans, which the caller keeps from gc until unpin is called.
func (r *Reader) newFile(spans []object.Piece, unpin func()) *File {
	f := &File{reader: r, spans: object.NewPieces(spans), served: new(atomic.Int64), unpin: sync.OnceFunc(unpin)}
	f.regions = sync.OnceValue(func() regions { return regionsOf(f.spans) })
	return f
}

// Size returns the file's length.
func (f *File) Size() int64 { return f.spans.Size() }

// Close lets gc have what only this file kept.
func (f *File) Close() error {
	f.closed.Store(true)
	f.scraps.close()
	f.served.Add(maxPassedIfUnread + 1) // its chunks are abandoned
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
	f.stored.countLoaded(len(p))
	return append(parts, p[given:]), done, nil
}

// read fills p, except where it hands cached bytes to take instead.
// once says that the caller keeps what it gets, and will not ask again.
func (f *File) read(p []byte, offset int64, once bool, take func(at int, loan chunkLoan)) (n int, err error) {
	if offset < 0 {
		return 0, fs.ErrInvalid
	}
	read := extent{offset, offset + int64(len(p))}.within(extent{0, f.Size()})
	f.served.Add(read.size())
	streaming := f.decodeAhead(read, once)
	for chunk, err := range f.locatedChunks(read.start, read.end, streaming, once) {
		if err != nil {
			return n, err
		}
		part := read.within(chunk.extent())
		if loan, ok := f.borrow(chunk, part, streaming, once); ok {
			take(n, loan)
		} else if err := f.readPart(p[n:][:part.size()], chunk, part, purposeOf(once && part == chunk.framesOf(part))); err != nil {
			return n, err
		}
		n += int(part.size())
	}
	if once && n > 0 {
		f.given.add(read)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// borrow gets part of a chunk from the cache. It puts the chunk there if the rest is likely to be read.
func (f *File) borrow(chunk placedChunk, part extent, streaming, once bool) (chunkLoan, bool) {
	rest, count := f.toDecode(chunk, chunk.extent())
	if !rest.contains(part) {
		rest, count = chunk.extent(), chunk.Size
	}
	admit := (streaming || f.reader.readahead.WholeChunks) && part != chunk.extent()
	return f.reader.chunks.lend(f.request(chunk, rest, count, purposeOf(once)), chunk.relative(part), admit)
}

// toDecode returns what is worth decoding for a part of a chunk, and how many of those bytes will be read.
func (f *File) toDecode(chunk placedChunk, part extent) (extent, int64) {
	rest, count := f.given.rest(part)
	if f.reader.readahead.WholeChunks {
		return chunk.extent(), count
	}
	return rest, count
}

// A purpose says what a part of a chunk is read for.
type purpose int

const (
	// The reader may come back for more of the same frames.
	again purpose = iota
	// The reader keeps what it gets.
	onlyOnce
	// The reader keeps it too, and will want the rest of the frames later.
	hop
)

func purposeOf(once bool) purpose {
	if once {
		return onlyOnce
	}
	return again
}

func (f *File) request(chunk placedChunk, part extent, wanted int64, why purpose) request {
	load := func(dst []byte) error { return f.readPart(dst, chunk, part, why) }
	return request{chunk.Piece, chunk.relative(part), wanted, load, f.served}
}

// readPart decodes only the frames that a part of a chunk needs.
func (f *File) readPart(dst []byte, chunk placedChunk, part extent, why purpose) error {
	first, last := chunk.framesOf(extent{part.start, part.start + 1}), chunk.framesOf(extent{part.end - 1, part.end})
	if dst, part = f.scraps.take(dst, part, first.end, last.start); len(dst) == 0 {
		return nil
	}
	frames := chunk.framesOf(part)
	if frames == part {
		return f.readFrames(dst, chunk, chunk.relative(frames), why != again)
	}
	space := bufpool.Borrow(int(frames.size()))
	defer bufpool.Return(space)
	if err := f.readFrames(*space, chunk, chunk.relative(frames), why != again); err != nil {
		return err
	}
	copy(dst, (*space)[part.start-frames.start:])
	if why == hop {
		f.scraps.keep(*space, frames.start, part)
	}
	return nil
}

func (f *File) readFrames(dst []byte, chunk placedChunk, frames extent, once bool) error {
	if once && f.stored.readCopy(dst, chunk, frames) {
		return nil
	}
	return f.reader.objects.ReadFrames(dst, chunk.Piece, int(frames.start/codec.FrameSize), once)
}

// placedChunk is a chunk and its offset in a file.
type placedChunk struct {
	object.Piece
	start int64
}

func (c placedChunk) extent() extent { return extent{c.start, c.start + c.Size} }

// relative converts a part of the file to one of the chunk.
func (c placedChunk) relative(part extent) extent {
	return extent{part.start - c.start, part.end - c.start}
}

// framesOf returns the whole frames that hold a part of the file.
func (c placedChunk) framesOf(part extent) extent {
	const size = codec.FrameSize
	part = c.relative(part)
	return extent{c.start + part.start/size*size, c.start + min(c.Size, (part.end+size-1)/size*size)}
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
