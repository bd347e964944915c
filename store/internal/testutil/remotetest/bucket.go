// Package remotetest simulates a bucket in memory, for tests and benchmarks.
package remotetest

import (
	"bytes"
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// The verbs of requests.
const (
	List   = "list"
	Read   = "read"
	Write  = "write"
	Delete = "delete"
)

// Gate stands between a client and a bucket. It decides if and when a request is done, and what the client hears.
type Gate func(verb, name string, do func() error) error

// Bucket is a store.Remote. As in S3, each page of a listing is a request of its own.
type Bucket struct {
	*contents
	gate Gate
}

type contents struct {
	pageSize int

	mu      sync.Mutex
	objects map[string]stored
	// sorted is nil after a change, until a listing needs it.
	sorted []string
	counts Counts
}

type stored struct {
	name     string
	data     []byte
	modified time.Time
}

// Counts is what a bucket has served: all Requests, and the objects that it has Listed.
type Counts struct{ Requests, Listed int }

// New returns an empty bucket whose listings have pageSize objects a page. S3's have 1,000.
func New(pageSize int) Bucket {
	return Bucket{contents: &contents{pageSize: pageSize, objects: map[string]stored{}}}
}

// Through returns the same bucket for a client behind gate.
func (b Bucket) Through(gate Gate) Bucket { return Bucket{b.contents, gate} }

// Copy returns another bucket that has what this one has now.
func (b Bucket) Copy() Bucket {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Bucket{contents: &contents{pageSize: b.pageSize, objects: maps.Clone(b.objects)}}
}

// Age makes every object seem to have been written earlier.
func (b Bucket) Age(by time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for name, object := range b.objects {
		object.modified = object.modified.Add(-by)
		b.objects[name] = object
	}
}

// Replace changes an object's bytes, but not its time.
func (b Bucket) Replace(name string, data []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.objects[name] = stored{name, data, b.objects[name].modified}
}

// TakeCounts returns the counts since the last call.
func (b Bucket) TakeCounts() Counts {
	b.mu.Lock()
	defer b.mu.Unlock()
	counts := b.counts
	b.counts = Counts{}
	return counts
}

func (b Bucket) request(ctx context.Context, verb, name string, serve func() error) error {
	do := func() error {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.counts.Requests++
		return serve()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	if b.gate == nil {
		return do()
	}
	return b.gate(verb, name, do)
}

func (Bucket) String() string { return "the bucket" }

// List returns the size of each object whose name starts with prefix.
func (b Bucket) List(ctx context.Context, prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	err := b.Scan(ctx, prefix, func(name string, size int64, _ time.Time) { sizes[name] = size })
	return sizes, err
}

// Scan implements store.Remote.
func (b Bucket) Scan(ctx context.Context, prefix string, visit func(name string, size int64, modified time.Time)) error {
	for after := ""; ; {
		page, isLast, err := b.page(ctx, prefix, after)
		if err != nil {
			return err
		}
		for _, object := range page {
			visit(object.name, int64(len(object.data)), object.modified)
			after = object.name
		}
		if isLast {
			return nil
		}
	}
}

func (b Bucket) page(ctx context.Context, prefix, after string) (page []stored, isLast bool, err error) {
	err = b.request(ctx, List, prefix, func() error {
		if b.sorted == nil {
			b.sorted = slices.Sorted(maps.Keys(b.objects))
		}
		i, _ := slices.BinarySearch(b.sorted, max(prefix, after+"\x00"))
		matches := func() bool { return i < len(b.sorted) && strings.HasPrefix(b.sorted[i], prefix) }
		for ; matches() && len(page) < b.pageSize; i++ {
			page = append(page, b.objects[b.sorted[i]])
		}
		b.counts.Listed += len(page)
		isLast = !matches()
		return nil
	})
	return page, isLast, err
}

// ReadAt implements store.Remote.
func (b Bucket) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	data, err := b.Get(ctx, name)
	if err != nil {
		return err
	}
	if int64(len(data)) < offset+int64(len(p)) {
		return fs.ErrNotExist
	}
	copy(p, data[offset:])
	return nil
}

// Get returns a whole object, which must not be changed.
func (b Bucket) Get(ctx context.Context, name string) (data []byte, err error) {
	err = b.request(ctx, Read, name, func() error {
		object, found := b.objects[name]
		if !found {
			return fs.ErrNotExist
		}
		data = object.data
		return nil
	})
	return data, err
}

// Write implements store.Remote.
func (b Bucket) Write(ctx context.Context, name string, data []byte) error {
	return b.request(ctx, Write, name, func() error {
		b.objects[name], b.sorted = stored{name, bytes.Clone(data), time.Now()}, nil
		return nil
	})
}

// Delete implements store.Remote.
func (b Bucket) Delete(ctx context.Context, name string) error {
	return b.request(ctx, Delete, name, func() error {
		delete(b.objects, name)
		b.sorted = nil
		return nil
	})
}
