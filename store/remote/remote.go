// Package remote reaches object storage for a store's Push, Pull and Attach.
package remote

import (
	"context"
	"errors"
	"fmt"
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
	list(ctx context.Context, prefix string, visit visitor) error
	read(ctx context.Context, name string, p []byte, offset int64) error
	write(ctx context.Context, name string, data []byte) error
	remove(ctx context.Context, name string) error
}

type visitor = func(name string, size int64, modified time.Time)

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

// List returns the size of each object whose name starts with prefix.
func (b *Bucket) List(ctx context.Context, prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	err := b.Scan(ctx, prefix, func(name string, size int64, _ time.Time) { sizes[name] = size })
	return sizes, err
}

// Scan calls visit for each object whose name starts with prefix. The calls come
// one at a time, in no particular order. modified is when the object was last
// written, by the server's clock, which may count only whole seconds.
func (b *Bucket) Scan(ctx context.Context, prefix string, visit func(name string, size int64, modified time.Time)) error {
	return b.backend.list(ctx, prefix, visit)
}

// ReadAt implements store.Remote.
func (b *Bucket) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	return b.backend.read(ctx, name, p, offset)
}

// Write implements store.Remote.
func (b *Bucket) Write(ctx context.Context, name string, data []byte) error {
	return b.backend.write(ctx, name, data)
}

// Delete removes an object durably. It is no error if there is none.
func (b *Bucket) Delete(ctx context.Context, name string) error {
	return b.backend.remove(ctx, name)
}
