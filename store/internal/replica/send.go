package replica

import (
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/buffer"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/ordered"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/progress"
	"tensorfs/store/internal/shipment"
	"tensorfs/store/internal/tables"
)

const (
	remotePackSize  = 16 << 20
	parallelUploads = 3
)

// send uploads the cargo.
func (p *pusher) send(ctx context.Context, c *cargo, report progress.Func) error {
	u := newUploader(ctx, p.client, c.bytes)
	advance := progress.Counter(report, c.bytes)
	queue := ordered.New(u.ctx)
	for _, parcels := range [][]parcel{c.chunks, c.outlines} {
		for _, parcel := range parcels {
			if p.sendParcel(queue, u, parcel, advance) != nil {
				break
			}
		}
		_ = queue.Then(func() error { u.flush(); return nil }) // Wait reports any error
	}
	queueErr := queue.Wait()
	p.result.Bytes += u.sent
	if err := u.uploads.Wait(); err != nil {
		return err
	}
	return queueErr
}

func (p *pusher) sendParcel(queue *ordered.Queue, u *uploader, parcel parcel, advance func(int64)) error {
	encoded := buffer.Borrow(0)
	var header pack.Header
	var readErr error
	read := func() error {
		header, readErr = p.encode(encoded, parcel)
		return nil
	}
	return queue.Go(read, func() error {
		defer buffer.Return(encoded)
		advance(parcel.storedSize)
		if readErr == nil { // a delta is of no use without its base
			readErr = p.lost[object.ChunkKey(header.Base)]
		}
		if errors.Is(readErr, blobs.ErrDamaged) {
			p.lost[parcel.key] = readErr
			return nil
		}
		if readErr == nil {
			u.add(header, *encoded)
		}
		return readErr
	})
}

// encode fills dst with a parcel. It checks the object, so that damage does not spread to a backup.
func (p *pusher) encode(dst *[]byte, parcel parcel) (header pack.Header, err error) {
	reader := p.local.Reader()
	if parcel.asStored {
		header, err = reader.Encoded(dst, parcel.key)
		if err != nil || header.Base == parcel.base { // or else an add has just replaced the copy
			return header, err
		}
	}
	rawSpace, baseSpace := buffer.Borrow(0), buffer.Borrow(0)
	defer buffer.Return(rawSpace)
	defer buffer.Return(baseSpace)
	raw, err := reader.LoadInto(*rawSpace, parcel.key)
	if err != nil {
		return header, err
	}
	var base []byte
	if !parcel.base.IsZero() {
		if base, err = reader.LoadInto(*baseSpace, object.ChunkKey(parcel.base)); err != nil {
			base = nil // the chunk can do without
		}
	}
	header, *dst, err = recode((*dst)[:0], parcel.key, raw, parcel.base, base)
	return header, err
}

// uploader packs objects, and writes the packs to a remote in the background.
type uploader struct {
	client
	ctx     context.Context
	uploads *errgroup.Group
	// spare has the buffers that no pack is using, and so bounds the uploads under way.
	spare      chan []byte
	bufferSize int
	sent       int64

	building *pack.Builder
	objects  int
	// listed is closed once the previous pack has its table.
	listed chan struct{}
}

// newUploader expects about the given number of bytes.
func newUploader(ctx context.Context, c client, expected int64) *uploader {
	u := &uploader{client: c, spare: make(chan []byte, parallelUploads+1), listed: make(chan struct{})}
	u.bufferSize = int(min(expected+1<<16, remotePackSize+2*object.ChunkSize))
	u.uploads, u.ctx = errgroup.WithContext(ctx)
	close(u.listed)
	for range cap(u.spare) {
		u.spare <- nil
	}
	return u
}

func (u *uploader) add(header pack.Header, encoded []byte) {
	if u.building == nil {
		u.building = pack.NewBuilder(slices.Grow((<-u.spare)[:0], u.bufferSize))
		u.objects = 0
	}
	u.building.Add(header, encoded)
	u.objects++
	// A mirror applies a table in one transaction.
	if len(u.building.Data) >= remotePackSize || u.objects == tables.BatchSize {
		u.flush()
	}
}

// flush starts an upload. Tables appear in order, so no delta is found before its base.
func (u *uploader) flush() {
	built := u.building
	if built == nil {
		return
	}
	previous, listed := u.listed, make(chan struct{})
	u.building, u.listed = nil, listed
	u.sent += int64(len(built.Data) + len(built.Table))
	u.uploads.Go(func() error {
		defer func() { u.spare <- built.Data }()
		if err := u.put(u.ctx, built.Name.Path(), built.Data); err != nil {
			return err
		}
		select {
		case <-u.ctx.Done():
			return u.ctx.Err()
		case <-previous:
		}
		if err := u.put(u.ctx, shipment.Tables+built.Name.String(), built.Table); err != nil {
			return err
		}
		close(listed)
		return nil
	})
}
