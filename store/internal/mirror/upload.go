package mirror

import (
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/shipment"
	"tensorfs/store/internal/tables"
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

	mirror  *Mirror
	ctx     context.Context
	uploads *errgroup.Group
	// spare has the buffers that no pack is using, and so bounds the uploads under way.
	spare      chan []byte
	bufferSize int

	building  *pack.Builder
	objects   int
	hasLayout bool
	// listed is closed once the previous pack has its table.
	listed chan struct{}
}

// NewUploader expects about the given number of bytes. It must be waited for.
func (m *Mirror) NewUploader(ctx context.Context, expected int64) *Uploader {
	u := &Uploader{mirror: m, spare: make(chan []byte, parallelUploads+1), listed: make(chan struct{})}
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

// Add appends an object to the current pack. Calls must not overlap.
func (u *Uploader) Add(header pack.Header, encoded []byte) {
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

// Flush starts an upload. Tables appear in order, so no delta is found before its base.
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
		if err := u.mirror.write(u.ctx, built.Name.Path(), built.Data); err != nil {
			return err
		}
		if err := u.await(previous); err != nil {
			return err
		}
		if err := u.mirror.write(u.ctx, shipment.TableOf(built.Name), built.Table); err != nil {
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
