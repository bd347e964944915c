package link

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/retry"
	"tensorfs/store/remote"
)

// Top is under the URL, and has all of a backup. So nothing that push keeps at the same URL can be taken for part of it.
const Top = "backup/"

// Place makes the requests to a backup, with retries. An object that is not there gives
// fs.ErrNotExist, and any other failure but a refused change chunks.ErrUnreachable.
type Place struct {
	bucket  *remote.Bucket
	isHasty bool
}

// Once returns the same place, except that it tries no request again.
func (p *Place) Once() *Place { return &Place{p.bucket, true} }

// Open makes no request.
func Open(ctx context.Context, s Settings) (*Place, error) {
	bucket, err := remote.OpenWith(ctx, s.URL, s.Variables)
	return &Place{bucket: bucket}, err
}

func (p *Place) String() string { return p.bucket.String() }

// Unreachable returns a chunks.ErrUnreachable. It hides the kind of its cause, which is not that of a file in the store.
func Unreachable(url string, cause error) error {
	return fmt.Errorf("the backup %s %w: %s", url, chunks.ErrUnreachable, cause.Error())
}

func (p *Place) request(ctx context.Context, limit time.Duration, name string, send func() error) error {
	if p.isHasty {
		limit = 0
	}
	switch err := retry.For(ctx, limit, send); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case !errors.Is(err, fs.ErrNotExist) || strings.HasPrefix(name, claimsDir):
		return Unreachable(p.String(), err)
	default:
		if _, absent := p.Owner(ctx); absent != nil {
			return absent
		}
		return fmt.Errorf("the backup's %s: %w", name, err)
	}
}

// change is request for a write or a deletion. A disk that is full or read-only has answered.
func (p *Place) change(ctx context.Context, name string, send func() error) error {
	var last error
	err := p.request(ctx, retry.Long, name, func() error {
		last = send()
		return last
	})
	if disk.IsFull(last) || disk.IsReadOnly(last) {
		return fmt.Errorf("the backup %v cannot be written to: %s", p, last.Error()) // its kind is not that of the store's disk
	}
	return err
}

// Object is one in a listing.
type Object struct {
	Size     int64
	Modified time.Time
}

// List returns the objects of the backup whose names start with prefix.
func (p *Place) List(ctx context.Context, prefix string) (map[string]Object, error) {
	objects := map[string]Object{}
	return objects, p.request(ctx, retry.Short, prefix, func() error {
		clear(objects)
		return p.bucket.Scan(ctx, Top+prefix, func(name string, size int64, modified time.Time) {
			objects[strings.TrimPrefix(name, Top)] = Object{size, modified}
		})
	})
}

// Size returns the length of an object.
func (p *Place) Size(ctx context.Context, name string) (size int64, err error) {
	err = p.request(ctx, retry.Short, name, func() (err error) {
		size, err = p.bucket.Size(ctx, Top+name)
		return err
	})
	return size, err
}

// Stream lends use a range of an object, a stripe's length at a time and in order, past this machine's caches.
// A new try goes on where the last has ended.
func (p *Place) Stream(ctx context.Context, name string, offset, size int64, use func(part []byte, offset int64) error) error {
	var refusal error // is not the backup's fault
	end := offset + size
	err := p.request(ctx, retry.Short, name, func() error {
		err := p.bucket.Stream(ctx, Top+name, offset, end-offset, parity.StripeSize, func(part []byte) error {
			refusal = use(part, offset)
			offset += int64(len(part))
			return refusal
		})
		if refusal != nil || offset == end {
			return nil
		}
		return err
	})
	return cmp.Or(refusal, err)
}

// ReadAt fills data from an object, as Stream reads it.
func (p *Place) ReadAt(ctx context.Context, name string, data []byte, start int64) error {
	return p.Stream(ctx, name, start, int64(len(data)), func(part []byte, offset int64) error {
		copy(data[offset-start:], part)
		return nil
	})
}

// Read returns an object whose size is known.
func (p *Place) Read(ctx context.Context, name string, size int64) ([]byte, error) {
	const largest = 1 << 30 // far more than any but a pack
	if size == 0 {
		return nil, nil
	} else if size < 0 || size > largest {
		return nil, fmt.Errorf("the backup's %s cannot have %d bytes", name, size)
	}
	data := make([]byte, size)
	return data, p.ReadAt(ctx, name, data, 0)
}

// Upload makes an object appear whole and durably.
func (p *Place) Upload(ctx context.Context, name string, data *io.SectionReader) error {
	return p.change(ctx, name, func() error { return p.bucket.Upload(ctx, Top+name, data) })
}

// ErrDiffers occurs when an object does not read back as it should.
var ErrDiffers = errors.New("does not read back as it was written")

// Put is Upload, and then reads the object back.
func (p *Place) Put(ctx context.Context, name string, data []byte) error {
	if err := p.Upload(ctx, name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))); err != nil {
		return err
	}
	return p.Compare(ctx, name, data)
}

// Compare fails with ErrDiffers unless an object starts with data.
func (p *Place) Compare(ctx context.Context, name string, data []byte) error {
	return p.ReadBack(ctx, name, int64(len(data)), func(piece []byte, offset int64) (bool, error) {
		return bytes.Equal(piece, data[offset:][:len(piece)]), nil
	})
}

// ReadBack passes the stripes of an object to isRight, in any order. It fails with ErrDiffers if one is not, or is missing.
func (p *Place) ReadBack(ctx context.Context, name string, size int64, isRight func(piece []byte, offset int64) (bool, error)) error {
	differs := fmt.Errorf("the backup's %s %w", name, ErrDiffers)
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(2)
	for offset := int64(0); offset < size; offset += RequestSize {
		requests.Go(func() error {
			var failure error // is the caller's, even if it says that something does not exist
			err := p.Stream(ctx, name, offset, min(RequestSize, size-offset), func(piece []byte, offset int64) error {
				var right bool
				if right, failure = isRight(piece, offset); right || failure != nil {
					return failure
				}
				return differs
			})
			if failure == nil && errors.Is(err, fs.ErrNotExist) {
				return differs
			}
			return err
		})
	}
	return requests.Wait()
}

// Delete is no error if there is no such object.
func (p *Place) Delete(ctx context.Context, name string) error {
	return p.change(ctx, name, func() error { return p.bucket.Delete(ctx, Top+name) })
}

// Locate returns settings that lead to the same place from any directory, and that place.
func Locate(ctx context.Context, url string, variables []string) (Settings, *Place, error) {
	s := Settings{URL: url, Variables: variables}
	p, err := Open(ctx, s)
	if err != nil {
		return s, nil, err
	}
	if dir, isDir := p.Dir(); isDir {
		s = Settings{URL: "file://" + strings.ReplaceAll(dir, "%", "%25")}
	}
	return s, p, nil
}

// Dir returns the directory that the backup lies in, unless that is a bucket.
func (p *Place) Dir() (dir string, isDir bool) { return strings.CutPrefix(p.String(), "file://") }
