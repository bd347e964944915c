package replica

import (
	"context"
	"errors"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/buffer"
	"tensorfs/store/internal/mirror"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/ordered"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/progress"
)

// send uploads the cargo.
func (p *pusher) send(ctx context.Context, c *cargo, report progress.Func) error {
	u := p.NewUploader(ctx, c.bytes)
	advance := progress.Counter(report, c.bytes)
	queue := ordered.New(u.Context())
	for _, parcels := range [][]parcel{c.chunks, c.outlines} {
		for _, parcel := range parcels {
			if p.sendParcel(queue, u, parcel, advance) != nil {
				break
			}
		}
		_ = queue.Then(func() error { u.Flush(); return nil }) // Wait reports any error
	}
	queueErr := queue.Wait()
	p.result.Bytes += u.Sent
	p.uploaded += len(u.Packs)
	for _, name := range u.Packs {
		p.needed[name], p.present[name] = true, true
	}
	if err := u.Wait(); err != nil {
		return err
	}
	return queueErr
}

func (p *pusher) sendParcel(queue *ordered.Queue, u *mirror.Uploader, parcel parcel, advance func(int64)) error {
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
			u.Add(header, *encoded)
		}
		if parcel.key.Kind == object.KindLayout {
			p.sentLayouts[parcel.key.ID] = true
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
	header, *dst, err = mirror.Recode((*dst)[:0], parcel.key, raw, parcel.base, base)
	return header, err
}
