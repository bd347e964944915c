package derive

import (
	"context"
	"errors"
	"slices"

	"tensorfs/store/internal/model/relative"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/pipeline"
)

// Round writes new copies of chunks to one batch.
type Round struct {
	Repo *repo.Repo
	// Live is the finished walk that has filled the Copies.
	Live *chunks.Walk
	// Budget ends the round once it has written so many bytes.
	Budget int64
	// Transposes has it look for transposed sources too, which reads most of each tensor.
	Transposes bool
	// Unfinished is the first tensor of the file in which a round has spent its budget. The next one is given it.
	Unfinished object.ID

	batch *batch.Batch
	// A tensor is a source or gets one, but not both in one round.
	sources, derived map[object.ID]bool
	// written has the deltas of the new copies, and bases all the chunks under those.
	written map[object.Key]pack.Delta
	bases   map[object.Key]bool
}

// samples is how many of a file's tensors show whether the rest are worth a search.
const samples = 4

// Write returns once it has looked at all of copies, or has spent its budget. b is to be committed only after MayCommit.
func (r *Round) Write(ctx context.Context, b *batch.Batch, copies *Copies) error {
	r.batch, r.sources, r.derived = b, map[object.ID]bool{}, map[object.ID]bool{}
	r.written, r.bases = map[object.Key]pack.Delta{}, map[object.Key]bool{}
	for _, f := range copies.coarsestFirst() {
		if gains, err := r.anyGains(ctx, f.tensors); err != nil {
			return err
		} else if !gains && f.tensors[0].span != r.Unfinished {
			continue
		}
		for _, t := range f.tensors {
			if b.Stored.Load() >= r.Budget {
				r.Unfinished = f.tensors[0].span
				return nil
			}
			if _, err := r.derive(ctx, t, true); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *Round) anyGains(ctx context.Context, tensors []held) (bool, error) {
	step := (len(tensors) + samples - 1) / samples
	for i := len(tensors) - 1; i >= 0; i -= step {
		if gains, err := r.derive(ctx, tensors[i], false); gains || err != nil {
			return gains, err
		}
	}
	return false, nil
}

// derive reports whether the first chunk of t gains by a source, and if so may write all that do. It leaves damage to verify.
func (r *Round) derive(ctx context.Context, t held, write bool) (gains bool, err error) {
	defer func() {
		if chunks.IsLost(err) {
			gains, err = false, nil
		}
	}()
	if err := ctx.Err(); err != nil || r.sources[t.span] {
		return false, err
	}
	span, err := chunks.Loader(r.Repo.Reader().Load).Span(t.span)
	if err != nil || len(span) == 0 {
		return false, err
	}
	source, err := r.findSource(t, span)
	if err != nil || source.Derivation.IsZero() {
		return false, err
	}
	first, encoded, err := r.encode(nil, t, span, source, 0)
	if !first.IsDelta() || err != nil || !write {
		return first.IsDelta(), err
	}
	r.sources[source.ID], r.derived[t.span] = true, true
	if err := r.write(first, encoded); err != nil {
		return true, err
	}
	return true, r.writeRest(ctx, t, span, source)
}

func (r *Round) findSource(t held, span object.Span) (relative.Relative, error) {
	at, err := r.Repo.Reader().Locate(object.ChunkKey(span[0].ID))
	if err != nil {
		return relative.Relative{}, err
	}
	if relative.IsWellDerived(at.Location, span[0].Size) && !r.hasDeadBase(at.Delta) {
		return relative.Relative{}, nil
	}
	search, err := relative.SearchHeld(r.batch, t.Tensor, span)
	if err != nil {
		return relative.Relative{}, err
	}
	search.SkipsTransposed = !r.Transposes
	search.Allows = func(id object.ID) bool { return id != t.span && !r.derived[id] && r.Live.Has(object.SpanKey(id)) }
	return search.Best(object.ID{})
}

func (r *Round) hasDeadBase(d pack.Delta) bool {
	return slices.ContainsFunc(chunks.BasesOf(d), r.Live.IsOnlyBase)
}

// writeRest does the chunks after the first.
func (r *Round) writeRest(ctx context.Context, t held, span object.Span, source relative.Relative) error {
	queue := pipeline.New(ctx)
	for i := 1; i < len(span); i++ {
		space := bufpool.Borrow(0)
		var header pack.Header
		var encoded []byte
		encode := func() (err error) {
			header, encoded, err = r.encode(*space, t, span, source, i)
			return err
		}
		if queue.Go(encode, func() error {
			defer bufpool.Return(space)
			return r.write(header, encoded)
		}) != nil {
			break
		}
	}
	return queue.Wait()
}

// write reads the new copy back, since the old one is about to go. Its bases are those that the index names.
func (r *Round) write(header pack.Header, encoded []byte) error {
	if !header.IsDelta() {
		return nil
	}
	if isClaimed, err := r.claim(header); !isClaimed || err != nil {
		return err
	}
	if err := r.batch.Write(header, encoded); err != nil {
		return err
	}
	staged, err := r.batch.Reader().Locate(header.Key)
	if err != nil {
		return err
	}
	reader := r.Repo.Reader()
	indexed := reader.Locate
	reader.Locate = func(key object.Key) (chunks.Place, error) {
		if key == header.Key {
			return staged, nil
		}
		return indexed(key)
	}
	if err = reader.CheckBytes(header.Key); chunks.IsLost(err) { // unlike old damage, this must end the round
		return errors.New("a new copy does not read back: " + err.Error())
	}
	return err
}

// encode appends chunk i to dst as a delta against source. It returns no delta if the chunk is to stay as it is.
func (r *Round) encode(dst []byte, t held, span object.Span, source relative.Relative, i int) (pack.Header, []byte, error) {
	reader, key := r.Repo.Reader(), object.ChunkKey(span[i].ID)
	old, err := reader.Locate(key)
	if err != nil {
		return pack.Header{}, nil, err
	}
	d, err := reader.Locate.WithDepth(source.Delta(i, int(span[i].Size)))
	if err != nil || !d.IsDelta() || d == old.Delta {
		return pack.Header{}, nil, err
	}
	if isSafe, err := r.mayReplace(key, d); !isSafe || err != nil {
		return pack.Header{}, nil, err
	}
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	raw, err := reader.LoadInto(*space, key)
	if err != nil {
		return pack.Header{}, nil, err
	}
	header, encoded, err := reader.EncodeAgainst(dst, chunks.Chunk{Key: key, Raw: raw, Hint: t.Hint, Offset: int64(i) * object.ChunkSize}, d)
	size := int64(len(encoded))
	// To leave a dead base is worth some bytes, as it may then go.
	if size < old.Length-old.Length/16 || r.hasDeadBase(old.Delta) && size <= span[i].Size/4 {
		return header, encoded, err
	}
	return pack.Header{}, nil, err
}
