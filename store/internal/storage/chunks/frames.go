package chunks

import (
	"slices"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/disk"
)

// SmallRead is the most for which the kernel's readahead saves more than its copy costs.
const SmallRead = 64 << 10

// mostOverhead is more than a chunk's encoding can take beyond its size.
const mostOverhead = 256

// ReadFrames fills dst with whole frames of a chunk, from frame first on.
// Each is checked against its CRC. With once, a large read passes by the page cache.
func (r Reader) ReadFrames(dst []byte, chunk object.Piece, first int, once bool) error {
	return r.orCorrected(func(r Reader) error {
		frames, err := r.openFrames(chunk, first, len(dst), once)
		if err != nil {
			return err
		}
		defer frames.close()
		for frame := range slices.Chunk(dst, codec.FrameSize) {
			if _, err := frames.next(frame); err != nil {
				return err
			}
		}
		return nil
	})
}

// frameReader decodes frames of a chunk in turn. It decodes those of a base just before their use, while they are in the processor's cache.
type frameReader struct {
	key   object.Key
	at    Place
	table codec.Table
	// encoded has the frames from i on, and lies in space.
	i       int
	encoded []byte
	space   *[]byte
	source  sourceReader
	// unwritten takes the place of all that for a chunk of a dry run.
	unwritten []byte
}

// openFrames reads the encoding of n bytes from frame first on. A chunk whose size is not known, and so 0, may have fewer.
func (r Reader) openFrames(chunk object.Piece, first, n int, once bool) (f *frameReader, err error) {
	f = &frameReader{key: object.ChunkKey(chunk.ID), i: first}
	if f.at, err = r.Locate(f.key); err != nil {
		return nil, err
	}
	start := first * codec.FrameSize
	if f.at.isUnwritten() {
		raw, err := r.Unwritten(nil, f.key)
		f.unwritten = raw[min(len(raw), start):]
		return f, err
	}
	f.space = bufpool.Borrow(int(f.at.Length) + disk.Slack)
	if err = f.readEncoded(r, chunk.Size, n, once); err == nil && f.at.IsDelta() {
		f.source, err = r.openSource(f.at.Delta, f.table.Size, start, min(n, f.table.Size-start), once)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *frameReader) readEncoded(r Reader, size int64, n int, once bool) (err error) {
	// For part of a chunk, only the table of frames is read at first.
	have := int(f.at.Length)
	if f.i > 0 || int64(n) < size || n+mostOverhead < have {
		have = min(have, codec.TableBound(object.ChunkSize))
	}
	if f.encoded, err = r.readRange(f.key, f.at, *f.space, 0, have, once); err != nil {
		return err
	}
	f.table, err = codec.ParseTable(f.encoded)
	left := f.table.Size - f.i*codec.FrameSize
	if err != nil || size > 0 && int64(f.table.Size) != size || left <= 0 {
		return mismatch(f.key, f.at)
	}
	from, _ := f.table.Frame(f.i)
	_, to := f.table.Frame(f.i + (min(n, left)-1)/codec.FrameSize)
	switch {
	case to > int(f.at.Length):
		return mismatch(f.key, f.at)
	case to <= have:
		f.encoded = f.encoded[from:to]
	default:
		f.encoded, err = r.readRange(f.key, f.at, *f.space, from, to, once)
	}
	return err
}

// next decodes a frame into the start of room, and returns its size. That is 0 after the last.
func (f *frameReader) next(room []byte) (int, error) {
	if f.at.isUnwritten() {
		n := copy(room[:min(len(room), codec.FrameSize)], f.unwritten)
		f.unwritten = f.unwritten[n:]
		return n, nil
	} else if len(f.encoded) == 0 {
		return 0, nil
	}
	offset := f.i * codec.FrameSize
	dst := room[:min(len(room), codec.FrameSize, f.table.Size-offset)]
	if err := f.source.cover(offset, len(dst)); err != nil {
		return 0, err
	}
	start, end := f.table.Frame(f.i)
	if f.table.DecodeFrame(dst, f.key.ID, f.i, f.encoded[:end-start], f.source.Base) != nil {
		return 0, mismatch(f.key, f.at)
	}
	f.i, f.encoded = f.i+1, f.encoded[end-start:]
	return len(dst), nil
}

func (f *frameReader) close() {
	if f == nil || f.space == nil {
		return
	}
	bufpool.Return(f.space)
	f.source.close()
}
