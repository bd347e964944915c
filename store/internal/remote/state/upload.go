package state

import (
	"context"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/progress"
)

const (
	remotePackSize  = 16 << 20
	parallelUploads = 3
)

// Uploader packs objects, and writes the packs to a remote in the background.
type Uploader struct {
	// Sent counts the bytes of the packs and tables so far, and Packs lists them.
	Sent  int64
	Packs []pack.Name

	index   *Index
	ctx     context.Context
	uploads *errgroup.Group
	// spare has the buffers that no pack is using, and so bounds the uploads under way.
	spare      chan []byte
	bufferSize int

	// adding guards the rest, and Sent and Packs.
	adding    sync.Mutex
	advance   func(int64)
	building  *pack.Builder
	objects   int
	hasLayout bool
	// listed is closed once the previous pack has its table.
	listed chan struct{}
}

// NewUploader expects about the given number of bytes. It must be waited for.
func (idx *Index) NewUploader(ctx context.Context, expected int64, report progress.Func) *Uploader {
	u := &Uploader{index: idx, spare: make(chan []byte, parallelUploads+1), listed: make(chan struct{})}
	u.advance = progress.Counter(report, expected)
	u.bufferSize = int(min(expected+1<<16, remotePackSize+2*object.ChunkSize))
	u.uploads, u.ctx = errgroup.WithContext(ctx)
	close(u.listed)
	for range cap(u.spare) {
		u.spare <- nil
	}
	return u
}

// Context ends when an upload has failed.
func (u *Uploader) Context() context.Context { return u.ctx }

// Wait returns the first error, once all that has been flushed is written.
func (u *Uploader) Wait() error { return u.uploads.Wait() }

// Add appends an object to the current pack.
func (u *Uploader) Add(header pack.Header, encoded []byte) {
	u.adding.Lock()
	defer u.adding.Unlock()
	if u.building == nil {
		u.building = pack.NewBuilder(slices.Grow((<-u.spare)[:0], u.bufferSize))
		u.objects, u.hasLayout = 0, false
	}
	u.building.Add(header, encoded)
	u.objects++
	u.hasLayout = u.hasLayout || header.Key.Kind == object.KindLayout
	if len(u.building.Data) >= remotePackSize || u.objects == tables.BatchSize {
		u.Flush()
	}
}

// Advance reports that so many of the expected bytes are dealt with.
func (u *Uploader) Advance(size int64) {
	u.adding.Lock()
	defer u.adding.Unlock()
	u.advance(size)
}

// AddDetached adds the orphans of clusters, encoded anew. Calls of lost overlap.
func (u *Uploader) AddDetached(clusters []rebase.Cluster, source rebase.Source, lost func(object.Key, error) error) error {
	put := func(header pack.Header, encoded []byte) error {
		u.Add(header, encoded)
		return u.ctx.Err()
	}
	workers := min(runtime.GOMAXPROCS(0), parallelRequests)
	return InParallel(u.ctx, workers, clusters, func(_ context.Context, cluster rebase.Cluster) error {
		err := cluster.Detach(source, put, lost)
		for _, orphan := range cluster.Orphans {
			u.Advance(orphan.Location.Length)
		}
		return err
	})
}

// Flush starts an upload, and must not overlap with Add. Tables appear in order.
// A pack with a layout waits for all before it, so a push that is killed seldom leaves a tree.
func (u *Uploader) Flush() {
	built := u.building
	if built == nil {
		return
	}
	previous, listed, hasLayout := u.listed, make(chan struct{}), u.hasLayout
	u.building, u.listed = nil, listed
	u.Sent += int64(len(built.Data) + len(built.Table))
	u.Packs = append(u.Packs, built.Name)
	u.uploads.Go(func() error {
		defer func() { u.spare <- built.Data }()
		if hasLayout {
			if err := u.await(previous); err != nil {
				return err
			}
		}
		if err := u.index.write(u.ctx, built.Name.Path(), built.Data); err != nil {
			return err
		}
		if err := u.await(previous); err != nil {
			return err
		}
		if err := u.index.write(u.ctx, wire.TableOf(built.Name), built.Table); err != nil {
			return err
		}
		close(listed)
		return nil
	})
}

func (u *Uploader) await(listed <-chan struct{}) error {
	select {
	case <-u.ctx.Done():
		return u.ctx.Err()
	case <-listed:
		return nil
	}
}
