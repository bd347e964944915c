package transfer

import (
	"context"
	"errors"
	"sync"

	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/pipeline"
)

// send uploads what is planned. It checks each object, so that damage does not spread to a backup.
func (p *pusher) send(ctx context.Context, c *uploadPlan) error {
	u := p.NewUploader(ctx, c.bytes, p.options.Progress)
	sendErr := p.sendOrphans(u, c)
	for _, objects := range [][]asIs{c.chunks, c.outlines} {
		if sendErr == nil {
			sendErr = p.sendAsIs(u, objects)
		}
	}
	p.result.Bytes += u.Sent
	p.uploaded += len(u.Packs)
	for _, name := range u.Packs {
		p.needed[name], p.present[name] = true, true
	}
	if err := u.Wait(); err != nil {
		return err
	}
	return sendErr
}

func (p *pusher) sendOrphans(u *state.Uploader, c *uploadPlan) error {
	reader := p.local.FetchingReader()
	depthOf := func(key object.Key) (uint8, error) { return c.depths[key], nil }
	var noting sync.Mutex
	lost := func(key object.Key, damage error) error {
		noting.Lock()
		defer noting.Unlock()
		p.lost[key] = damage
		return nil
	}
	return u.AddDetached(c.clusters, rebase.Source{Load: reader.LoadInto, LoadBase: reader.LoadInto, DepthOf: depthOf}, lost)
}

func (p *pusher) sendAsIs(u *state.Uploader, objects []asIs) error {
	queue := pipeline.New(u.Context())
	for _, next := range objects {
		encoded := bufpool.Borrow(0)
		var header pack.Header
		var readErr error
		read := func() error {
			header, readErr = p.read(encoded, next)
			return nil
		}
		add := func() error {
			defer bufpool.Return(encoded)
			u.Advance(next.size)
			if errors.Is(readErr, chunks.ErrDamaged) {
				p.lost[next.key] = readErr
				return nil
			} else if readErr != nil {
				return readErr
			}
			if next.key.Kind == object.KindLayout {
				p.layouts[next.key.ID] = true
			}
			u.Add(header, *encoded)
			return nil
		}
		if queue.Go(read, add) != nil {
			break
		}
	}
	if err := queue.Wait(); err != nil {
		return err
	}
	u.Flush()
	return nil
}

// read fills dst with an object's encoding.
func (p *pusher) read(dst *[]byte, next asIs) (header pack.Header, err error) {
	if made := p.made[next.key]; made != nil {
		*dst, err = codec.Encode((*dst)[:0], next.key.ID, made.Encode(), codec.Bytes)
		return pack.Header{Key: next.key}, err
	}
	reader := p.local.FetchingReader()
	header, err = reader.Encoded(dst, next.key)
	header.Depth = next.delta.Depth
	if err != nil || header.Delta == next.delta {
		return header, err
	}
	header, encoded, err := rebase.Alone(reader.LoadInto, header) // an add has just replaced the copy
	*dst = append((*dst)[:0], encoded...)
	return header, err
}
