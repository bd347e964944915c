package read

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/pipeline"
)

// Checker reads a store's trees from the device, past every cache, and checks
// all that it reads. Its user keeps gc away.
type Checker struct {
	repo   *repo.Repo
	reader chunks.Reader
}

// NewChecker returns a Checker that fails even on damage that parity can correct.
func NewChecker(r *repo.Repo) Checker {
	scrubber := pack.NewScrubber(r.Disk)
	scrubber.Strict = true
	return CheckerThrough(r, scrubber)
}

// CheckerThrough returns a Checker that reads packs through scrubber, and evicted chunks from the backup.
func CheckerThrough(r *repo.Repo, scrubber *pack.Scrubber) Checker {
	reader := r.FetchingReader()
	reader.Scrubber = scrubber
	return Checker{r, reader}
}

// Local returns a Checker that passes over evicted chunks. For a file that has any,
// and no damage, its Check fails with chunks.ErrEvicted.
func (c Checker) Local() Checker {
	c.reader.Backup = nil
	return c
}

func (c Checker) load(key object.Key) ([]byte, error) { return c.reader.LoadChecked(nil, key) }

// Listing reads the listing of a layout.
func (c Checker) Listing(layout object.ID) (*Listing, error) { return LoadListing(c.load, layout) }

// Check reads the file that is entry i of l. It checks the hash of each chunk,
// and then that of the whole. advance is told of each chunk's size.
func (c Checker) Check(ctx context.Context, l *Listing, i int, advance func(int64)) error {
	return c.Copy(ctx, io.Discard, l, i, advance)
}

// Copy is Check, and also writes the file to w.
func (c Checker) Copy(ctx context.Context, w io.Writer, l *Listing, i int, advance func(int64)) error {
	index := c.repo.CachedIndex()
	defer index.Reset()
	c.reader.Locate = chunks.LocatorOf(index.Reader)
	whole := blake3.New()
	queue := pipeline.New(ctx)
	var evicted error
	err := c.queueSpans(queue, l.Cuts[i].Spans, func(chunk object.Piece, raw []byte) error {
		if advance(chunk.Size); raw == nil {
			evicted = chunks.Damaged(object.ChunkKey(chunk.ID), chunks.ErrEvicted)
		}
		whole.Write(raw)
		_, err := w.Write(raw)
		return err
	})
	if queueErr := queue.Wait(); queueErr != nil {
		return queueErr
	}
	if err = cmp.Or(err, evicted); err == nil && object.ID(whole.Sum(nil)) != l.Entries[i].ID {
		return fmt.Errorf("the file is %w (its chunks do not add up to its hash)", chunks.ErrDamaged)
	}
	return err
}

// queueSpans has all cores read chunks, and hands them to use in order. An evicted one has no bytes.
func (c Checker) queueSpans(queue *pipeline.Queue, spans []object.Piece, use func(chunk object.Piece, raw []byte) error) error {
	for _, span := range spans {
		pieces, err := chunks.Loader(c.load).Span(span.ID)
		if err != nil {
			return err
		}
		for _, chunk := range pieces {
			space := bufpool.Borrow(int(min(chunk.Size, object.ChunkSize)))
			var raw []byte
			read := func() (err error) {
				raw, err = c.reader.LoadChecked((*space)[:0], object.ChunkKey(chunk.ID))
				if errors.Is(err, chunks.ErrEvicted) {
					return nil
				}
				return err
			}
			finish := func() error {
				defer bufpool.Return(space)
				return use(chunk, raw)
			}
			if err := queue.Add(chunk.Size, read, finish); err != nil {
				return err
			}
		}
	}
	return nil
}

// HashOf returns the ID of the file that r gives.
func HashOf(r io.Reader) (object.ID, error) {
	space := bufpool.Borrow(object.ChunkSize)
	defer bufpool.Return(space)
	hash := blake3.New()
	if _, err := io.CopyBuffer(hash, r, *space); err != nil {
		return object.ID{}, err
	}
	return object.ID(hash.Sum(nil)), nil
}
