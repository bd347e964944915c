// Package remote reaches object storage for a store's Push, Pull and Attach.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"tensorfs/store/internal/sys/bufpool"
)

// Bucket is a store.Remote: a prefix in an S3 bucket, or a directory. Its Scan visits
// objects in no particular order, with times by the server's clock, which may count only whole seconds.
type Bucket struct{ backend }

// backend is one kind of storage. Its first five methods are those of store.Remote, and the others serve a backup.
type backend interface {
	String() string
	Scan(ctx context.Context, prefix string, visit visitor) error
	ReadAt(ctx context.Context, name string, p []byte, offset int64) error
	Write(ctx context.Context, name string, data []byte) error
	Delete(ctx context.Context, name string) error

	// Size returns the length of an object.
	Size(ctx context.Context, name string) (int64, error)
	// Stream reads a range past this machine's caches, and lends it to use step bytes at a time.
	Stream(ctx context.Context, name string, offset, size, step int64, use func(part []byte) error) error
	// Upload is Write for data that need not be in memory. In a directory it creates only
	// the object's own parent, so that nothing lands beneath a disk that is not mounted.
	Upload(ctx context.Context, name string, data *io.SectionReader) error
}

type visitor = func(name string, size int64, modified time.Time)

func inParts(source io.Reader, size, step int64, use func(part []byte) error) error {
	space := bufpool.Borrow(int(min(size, step)))
	defer bufpool.Return(space)
	for ; size > 0; size -= step {
		part := (*space)[:min(size, step)]
		if _, err := io.ReadFull(source, part); err != nil {
			return err
		}
		if err := use(part); err != nil {
			return err
		}
	}
	return nil
}

// Open takes file://DIR, or s3://BUCKET/PREFIX with the standard AWS
// configuration. An S3 URL may have parameters, such as ?endpoint=URL&region=NAME.
// Open makes no request and creates nothing.
func Open(ctx context.Context, location string) (*Bucket, error) { return OpenWith(ctx, location, nil) }

// OpenWith is Open with other variables, as NAME=VALUE. Of two values the last counts.
// Whenever the AWS configuration is read, they are set in the process for a moment.
func OpenWith(ctx context.Context, location string, variables []string) (*Bucket, error) {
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
		return &Bucket{directory(dir)}, err
	}
	parsed, err := url.Parse(location)
	if err != nil || parsed.Scheme != "s3" || parsed.Host == "" || parsed.User != nil {
		return nil, errors.New("a remote is s3://BUCKET/PREFIX or file://DIR, with no credentials in it")
	}
	return openS3(ctx, parsed, variables)
}
