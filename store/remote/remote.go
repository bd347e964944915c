// Package remote reaches object storage for a store's Push, Pull and Attach.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"tensorfs/store"
)

// Bucket is a store.Remote.
type Bucket struct {
	backend backend
	url     string
}

var _ store.Remote = (*Bucket)(nil)

// backend is one kind of storage.
type backend interface {
	list(ctx context.Context, prefix string) (map[string]int64, error)
	read(ctx context.Context, name string, p []byte, offset int64) error
	write(ctx context.Context, name string, data []byte) error
}

// Open takes file://DIR, or s3://BUCKET/PREFIX with the standard AWS
// configuration. An S3 URL may have parameters, such as ?endpoint=URL&region=NAME.
// Open makes no request and creates nothing.
func Open(ctx context.Context, location string) (*Bucket, error) {
	if dir, local := strings.CutPrefix(location, "file://"); local && dir != "" {
		if strings.HasPrefix(dir, "~") { // no shell expands it there
			return nil, fmt.Errorf("%s would be a directory called ~: write $HOME for it", location)
		}
		if strings.HasPrefix(dir, "localhost/") {
			dir = dir[len("localhost"):]
		}
		dir, err := url.PathUnescape(dir)
		if err != nil {
			return nil, fmt.Errorf("%s: %w: write %%25 for a percent sign", location, err)
		}
		dir, err = filepath.Abs(dir)
		return &Bucket{directory(dir), "file://" + dir}, err
	}
	parsed, err := url.Parse(location)
	if err != nil || parsed.Scheme != "s3" || parsed.Host == "" || parsed.User != nil {
		return nil, errors.New("a remote is s3://BUCKET/PREFIX or file://DIR, with no credentials in it")
	}
	return openS3(ctx, parsed)
}

// String implements store.Remote.
func (b *Bucket) String() string { return b.url }

// Close ends the use of the bucket. Its idle connections time out by themselves.
func (b *Bucket) Close() error { return nil }

// List implements store.Remote.
func (b *Bucket) List(ctx context.Context, prefix string) (map[string]int64, error) {
	return b.backend.list(ctx, prefix)
}

// ReadAt implements store.Remote.
func (b *Bucket) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	return b.backend.read(ctx, name, p, offset)
}

// Write implements store.Remote.
func (b *Bucket) Write(ctx context.Context, name string, data []byte) error {
	return b.backend.write(ctx, name, data)
}

// stallLimit is how long a listing or a read may go without a byte.
const stallLimit = 8 * time.Second

var (
	errStalled  = fmt.Errorf("no answer for %v", stallLimit)
	errMissing  = explained{"it is missing", fs.ErrNotExist}
	errCutShort = explained{"it is cut short", fs.ErrNotExist}
)

// explained is an error in words for the user, of a kind that the store knows.
type explained struct {
	text string
	kind error
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.kind }

// watched ends ctx unless alive is called often enough.
func watched(ctx context.Context, fn func(ctx context.Context, alive func()) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(stallLimit, func() { cancel(errStalled) })
	defer timer.Stop()
	err := fn(ctx, func() { timer.Reset(stallLimit) })
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
