package chunks

import (
	"slices"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/disk"
)

// SmallRead is the most for which the kernel's readahead saves more than its copy costs.
const SmallRead = 64 << 10

// ReadFrames fills dst with whole frames of a chunk, from frame first on.
// Each is checked against its CRC. With once, a large read passes by the page cache.
func (r Reader) ReadFrames(dst []byte, chunk object.Piece, first int, once bool) error {
	return r.orCorrected(func(r Reader) error { return r.readFrames(dst, chunk, first, once) })
}

func (r Reader) readFrames(dst []byte, chunk object.Piece, first int, once bool) error {
	key := object.ChunkKey(chunk.ID)
	at, err := r.Locate(key)
	if err != nil {
		return err
	}
	if at.isUnwritten() {
		raw, err := r.Unwritten(nil, key)
		copy(dst, raw[min(len(raw), first*codec.FrameSize):])
		return err
	}
	var base []byte
	if at.IsDelta() {
		space := bufpool.Borrow(len(dst))
		defer bufpool.Return(space)
		base = *space
		if err := r.predictFrames(base, at.Delta, chunk.Size, first, once); err != nil {
			return err
		}
	}
	space := bufpool.Borrow(int(at.Length) + disk.Slack)
	defer bufpool.Return(space)
	// For part of a chunk, only the table of frames is read at first.
	encoded, have := (*space)[:at.Length], int(at.Length)
	if int64(len(dst)) < chunk.Size {
		have = min(have, codec.TableBound(int(chunk.Size)))
	}
	if once && have > SmallRead && r.Scrubber == nil {
		encoded, err = r.readStoredOnce(key, at, *space)
	} else {
		err = r.readStored(key, at, encoded[:have], 0)
	}
	if err != nil {
		return err
	}
	table, err := codec.ParseTable(encoded[:have])
	if err != nil || int64(table.Size) != chunk.Size {
		return mismatch(key, at)
	}
	i := first
	for frame := range slices.Chunk(dst, codec.FrameSize) {
		start, end := table.Frame(i)
		if end > len(encoded) {
			return mismatch(key, at)
		}
		if end > have {
			if err := r.readStored(key, at, encoded[start:end], start); err != nil {
				return err
			}
		}
		baseFrame := base[:min(len(base), len(frame))]
		if table.DecodeFrame(frame, key.ID, i, encoded[start:end], baseFrame) != nil {
			return mismatch(key, at)
		}
		base = base[len(baseFrame):]
		i++
	}
	return nil
}

// predictFrames fills dst with what d predicts for a chunk of the given size, from frame first on.
func (r Reader) predictFrames(dst []byte, d pack.Delta, size int64, first int, once bool) error {
	r = r.below(d.Depth)
	bases := basePieces(d, size)
	if d.Cast == codec.NoCast {
		return r.readFrames(dst, bases[0], first, once)
	}
	space := bufpool.Borrow(object.ChunkSize)
	defer bufpool.Return(space)
	start := int64(d.Skip) + d.Cast.SourceSize(int64(first)*codec.FrameSize)
	for _, base := range bases {
		if start >= base.Size || len(dst) == 0 {
			start -= base.Size
			continue
		}
		// Only whole frames of the base can be read.
		end := start + d.Cast.SourceSize(int64(len(dst)))
		from := start / codec.FrameSize * codec.FrameSize
		to := min(base.Size, object.ChunkSize, (end+codec.FrameSize-1)/codec.FrameSize*codec.FrameSize)
		if to < start {
			break
		}
		source := (*space)[:to-from]
		if err := r.readFrames(source, base, int(from/codec.FrameSize), once); err != nil {
			return err
		}
		dst = dst[d.Cast.Apply(dst, source[start-from:]):]
		start = 0
	}
	return nil // a prediction that falls short fails the frames' checks
}
