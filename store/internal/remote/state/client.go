// Package state keeps the remote index, a local copy of what a remote holds, and
// reads and writes the remote's objects. Packages transfer and admin decide what to read and write.
package state

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/pipeline"
	"tensorfs/store/internal/sys/retry"
)

// Remote is a place for immutable objects. Package store documents it.
type Remote interface {
	String() string
	Scan(ctx context.Context, prefix string, visit func(name string, size int64, modified time.Time)) error
	ReadAt(ctx context.Context, name string, p []byte, offset int64) error
	Write(ctx context.Context, name string, data []byte) error
	Delete(ctx context.Context, name string) error
}

// Client makes a remote's requests with retries. Its errors name the remote.
type Client struct{ Remote Remote }

// Failure adds the remote's name to err.
func (c Client) Failure(err error) error { return fmt.Errorf("%v: %w", c.Remote, err) }

// NoRemote is the error for a place to which nothing has been pushed.
func (c Client) NoRemote() error {
	return fmt.Errorf("%v holds no tensorfs remote: `tensorfs push` makes one", c.Remote)
}

// list returns the sizes of the tables, records and bundles under prefix, and not of files that are being written.
func (c Client) list(ctx context.Context, prefix string) (map[string]int64, error) {
	listed, err := c.ListAll(ctx, prefix)
	sizes := make(map[string]int64, len(listed))
	for name, stored := range listed {
		if wire.IsTable(name) || wire.IsRecord(name) || wire.IsBundle(name) {
			sizes[name] = stored.Size
		}
	}
	return sizes, err
}

// Stored is an object in a listing.
type Stored struct {
	Size     int64
	Modified time.Time
}

// ListAll returns each object whose name starts with prefix.
func (c Client) ListAll(ctx context.Context, prefix string) (map[string]Stored, error) {
	listed := map[string]Stored{}
	note := func(name string, size int64, modified time.Time) { listed[name] = Stored{size, modified} }
	if err := retry.For(ctx, retry.Short, func() error {
		clear(listed)
		return c.Remote.Scan(ctx, prefix, note)
	}); err != nil {
		return nil, c.Failure(err)
	}
	return listed, nil
}

func (c Client) get(ctx context.Context, name string, size int64) ([]byte, error) {
	data := make([]byte, min(size, wire.MaxObject))
	if len(data) == 0 {
		return nil, nil
	}
	return data, c.request(ctx, name, func() error { return c.Remote.ReadAt(ctx, name, data, 0) })
}

// getAll fetches objects in parallel and hands them over in order. It fails with errChanging if one has gone.
func (c Client) getAll(ctx context.Context, names []string, sizes map[string]int64, use func(name string, data []byte) error) error {
	queue := pipeline.New(ctx)
	for _, name := range names {
		var data []byte
		fetch := func() (err error) {
			data, err = c.get(ctx, name, sizes[name])
			if errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("%w; %w", err, errChanging)
			}
			return err
		}
		if queue.Go(fetch, func() error { return use(name, data) }) != nil {
			break
		}
	}
	return queue.Wait()
}

// ReadPack fills p from a pack, which should hold key. It tries for as long as limit.
func (c Client) ReadPack(ctx context.Context, limit time.Duration, key object.Key, name pack.Name, p []byte, offset int64) error {
	err := retry.For(ctx, limit, func() error { return c.Remote.ReadAt(ctx, name.Path(), p, offset) })
	if errors.Is(err, fs.ErrNotExist) {
		return c.Failure(BadPack{chunks.Damaged(key, fmt.Errorf("%s is missing or cut short", name.Path())), name})
	}
	if err != nil {
		return c.Failure(fmt.Errorf("%s: %w", name.Path(), err))
	}
	return nil
}

func (c Client) put(ctx context.Context, name string, data []byte) error {
	return c.request(ctx, name, func() error { return c.Remote.Write(ctx, name, data) })
}

// request tries send for retry.Long. Its error names the remote and the object.
func (c Client) request(ctx context.Context, name string, send func() error) error {
	if err := retry.For(ctx, retry.Long, send); err != nil {
		return c.Failure(fmt.Errorf("%s: %w", name, err))
	}
	return nil
}

// Publish writes a record, and returns its name and size. One without a time gets the present.
func (idx *Index) Publish(ctx context.Context, record *wire.Record) (name string, size int64, err error) {
	if record.Time == 0 {
		record.Time = time.Now().UnixNano()
	}
	name, data, err := record.Encode()
	if err != nil {
		return "", 0, err
	}
	return name, int64(len(data)), idx.write(ctx, name, data)
}

// CanDelete asks the remote, once, to delete an object that never exists.
func (c Client) CanDelete(ctx context.Context) bool {
	return c.Remote.Delete(ctx, wire.Bundles+"none") == nil
}

// Delete deletes objects in any order.
func (idx *Index) Delete(ctx context.Context, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if err := idx.Raise(ctx); err != nil {
		return err
	}
	return InParallel(ctx, parallelRequests, names, func(ctx context.Context, name string) error {
		return idx.request(ctx, name, func() error { return idx.Remote.Delete(ctx, name) })
	})
}

// InParallel calls do for up to limit elements at a time, until a call fails.
func InParallel[T any](ctx context.Context, limit int, all []T, do func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for _, one := range all {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return do(ctx, one)
		})
	}
	return group.Wait()
}
