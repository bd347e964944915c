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
		_, err := r.readFrames(dst, chunk, first, once)
		return err
	})
}

// readFrames returns how much of dst it has filled. For a chunk whose size is not known, and so 0, that may be less than all.
func (r Reader) readFrames(dst []byte, chunk object.Piece, first int, once bool) (n int, err error) {
	key := object.ChunkKey(chunk.ID)
	at, err := r.Locate(key)
	if err != nil {
		return 0, err
	}
	if at.isUnwritten() {
		raw, err := r.Unwritten(nil, key)
		return copy(dst, raw[min(len(raw), first*codec.FrameSize):]), err
	}
	space := bufpool.Borrow(int(at.Length) + disk.Slack)
	defer bufpool.Return(space)
	// For part of a chunk, only the table of frames is read at first.
	have := int(at.Length)
	if first > 0 || int64(len(dst)) < chunk.Size || len(dst)+mostOverhead < have {
		have = min(have, codec.TableBound(object.ChunkSize))
	}
	encoded, err := r.readRange(key, at, *space, 0, have, once)
	if err != nil {
		return 0, err
	}
	table, err := codec.ParseTable(encoded)
	if err != nil || chunk.Size > 0 && int64(table.Size) != chunk.Size || table.Size <= first*codec.FrameSize {
		return 0, mismatch(key, at)
	}
	dst = dst[:min(len(dst), table.Size-first*codec.FrameSize)]
	from, _ := table.Frame(first)
	_, to := table.Frame(first + (len(dst)-1)/codec.FrameSize)
	if to > int(at.Length) {
		return 0, mismatch(key, at)
	} else if to <= have {
		encoded = encoded[from:to]
	} else if encoded, err = r.readRange(key, at, *space, from, to, once); err != nil {
		return 0, err
	}
	var source Source
	if at.IsDelta() {
		if source, err = r.readSource(at.Delta, table.Size, first*codec.FrameSize, len(dst), once); err != nil {
			return 0, err
		}
		defer source.Close()
	}
	i := first
	for frame := range slices.Chunk(dst, codec.FrameSize) {
		start, end := table.Frame(i)
		if table.DecodeFrame(frame, key.ID, i, encoded[start-from:end-from], source.Base) != nil {
			return 0, mismatch(key, at)
		}
		i++
	}
	return len(dst), nil
}
