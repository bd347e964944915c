package add

import (
	"context"
	"io/fs"
	"slices"
	"sync"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// rehearsal is a dry run of one add, or of several that build on each other.
// It stores no chunk, so it reads the base of a delta from the original again.
type rehearsal struct {
	batch *batch.Batch
	// origins has an origin for each chunk's ID.
	origins sync.Map
}

type origin struct {
	files        format.Dir
	path         string
	offset, size int64
}

// rehearseIf calls fn with a rehearsal for a dry run, and otherwise with nil.
func rehearseIf(dryRun bool, r *repo.Repo, fn func(*rehearsal) error) error {
	if !dryRun {
		return fn(nil)
	}
	return r.WithoutGC(func() error {
		re := &rehearsal{}
		re.batch = batch.Rehearse(r, re.reread)
		return fn(re)
	})
}

// Rehearse gives fn a Store that writes nothing, and returns the bytes that its calls would
// have stored in all. The Files of each Input must be there to open until then.
func Rehearse(ctx context.Context, r *repo.Repo, fn func(store func(Input) error) error) (stored int64, err error) {
	err = rehearseIf(true, r, func(re *rehearsal) error {
		defer func() { stored = re.batch.Stored.Load() }()
		return fn(func(input Input) error {
			input.OnChunk = re.follow(input.Files)
			_, err := Store(ctx, re.batch, input)
			return err
		})
	})
	return stored, err
}

// follow returns an Input's OnChunk.
func (re *rehearsal) follow(files format.Dir) func(file int, offset int64, chunk object.Piece) {
	return func(file int, offset int64, chunk object.Piece) {
		re.origins.LoadOrStore(chunk.ID, origin{files, files.Paths()[file], offset, chunk.Size})
	}
}

func (re *rehearsal) reread(dst []byte, chunk object.ID) ([]byte, error) {
	value, known := re.origins.Load(chunk)
	if !known {
		return nil, fs.ErrNotExist
	}
	from := value.(origin)
	f, err := from.files.Open(from.path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	start := len(dst)
	dst = slices.Grow(dst, int(from.size))[:start+int(from.size)]
	_, err = f.ReadAt(dst[start:], from.offset)
	return dst, err
}
