package upkeep

import (
	"context"
	"errors"
	"sync"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/buffer"
	"tensorfs/store/internal/mirror"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/progress"
)

// rewriter copies objects of a remote into new packs there.
type rewriter struct {
	mirror   *mirror.Mirror
	newBases map[object.Key]object.ID

	adding   sync.Mutex
	uploader *mirror.Uploader
	advance  func(int64)
}

// rewrite writes entries anew, and returns their packs and the bytes that it has sent.
func rewrite(ctx context.Context, m *mirror.Mirror, entries []pack.Entry, newBases map[object.Key]object.ID, report progress.Func) ([]pack.Name, int64, error) {
	var chunks, outlines []pack.Entry
	var total int64
	for _, entry := range entries {
		total += entry.Location.Length
		if entry.Key.Kind == object.KindChunk {
			chunks = append(chunks, entry)
		} else {
			outlines = append(outlines, entry)
		}
	}
	r := &rewriter{mirror: m, newBases: newBases, uploader: m.NewUploader(ctx, total), advance: progress.Counter(report, total)}
	copyErr := r.copyAll(r.uploader.Context(), chunks)
	if copyErr == nil {
		copyErr = r.copyAll(r.uploader.Context(), outlines)
	}
	if err := r.uploader.Wait(); err != nil {
		return nil, 0, err
	}
	return r.uploader.Packs, r.uploader.Sent, copyErr
}

func (r *rewriter) copyAll(ctx context.Context, entries []pack.Entry) error {
	if err := r.mirror.ReadEntries(ctx, entries, func(entry pack.Entry, encoded []byte, damage error) error {
		return r.copy(ctx, entry, encoded, damage)
	}); err != nil {
		return err
	}
	r.uploader.Flush()
	return nil
}

// copy checks even what it copies as it is, since the old pack will go. In place of a damaged copy it takes any other.
func (r *rewriter) copy(ctx context.Context, entry pack.Entry, encoded []byte, err error) error {
	space := buffer.Borrow(0)
	defer buffer.Return(space)
	var raw []byte
	if err == nil {
		raw, err = r.mirror.Decode(ctx, *space, entry, encoded)
	}
	baseID, changes := r.newBases[entry.Key]
	if errors.Is(err, blobs.ErrDamaged) {
		raw, err = r.mirror.Load(ctx, *space, entry.Key)
		changes = true
	}
	if err != nil {
		return err
	}
	header := entry.Header
	if changes {
		if header, encoded, err = r.recode(ctx, entry.Key, raw, baseID); err != nil {
			return err
		}
	}
	r.adding.Lock()
	defer r.adding.Unlock()
	r.uploader.Add(header, encoded)
	r.advance(entry.Location.Length)
	return nil
}

func (r *rewriter) recode(ctx context.Context, key object.Key, raw []byte, baseID object.ID) (pack.Header, []byte, error) {
	if baseID.IsZero() {
		return mirror.Recode(nil, key, raw, baseID, nil)
	}
	space := buffer.Borrow(0)
	defer buffer.Return(space)
	base, err := r.mirror.Load(ctx, *space, object.ChunkKey(baseID))
	if err != nil {
		return pack.Header{}, nil, err
	}
	return mirror.Recode(nil, key, raw, baseID, base)
}
