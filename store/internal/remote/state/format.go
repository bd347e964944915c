package state

import (
	"context"
	"fmt"
	"log/slog"

	"tensorfs/store/internal/remote/wire"
)

// ReadFormat returns a remote's format, or 0 if nothing has been pushed there.
func (c Client) ReadFormat(ctx context.Context) (int, error) {
	listed, err := c.ListAll(ctx, wire.FormatFile)
	stored, found := listed[wire.FormatFile]
	if !found {
		return 0, err
	}
	text, err := c.get(ctx, wire.FormatFile, min(stored.Size, 100))
	if err != nil {
		return 0, err
	}
	format, err := wire.ParseFormat(text)
	if err != nil {
		return 0, fmt.Errorf("%v %w", c.Remote, err)
	}
	return format, nil
}

// Exists reports whether anything had been pushed to the remote at the last sync.
func (idx *Index) Exists() bool { return idx.format.Load() > 0 }

// Raise gives the remote the latest format, and creates it if need be. Every change to a remote begins with it.
func (idx *Index) Raise(ctx context.Context) error {
	idx.raising.Lock()
	defer idx.raising.Unlock()
	if idx.format.Load() == wire.LatestFormat {
		return nil
	}
	from, err := idx.ReadFormat(ctx) // another machine may have come first
	if err != nil {
		return err
	}
	if from < wire.LatestFormat {
		if err := idx.put(ctx, wire.FormatFile, wire.Format(wire.LatestFormat)); err != nil {
			return err
		}
		if from > 0 {
			slog.Info(fmt.Sprintf("raised %v from remote format %d to %d, which older versions of tensorfs do not open", idx.Remote, from, wire.LatestFormat))
		}
	}
	idx.format.Store(wire.LatestFormat)
	return nil
}

// write is put, once the remote has the format that data may need.
func (idx *Index) write(ctx context.Context, name string, data []byte) error {
	if err := idx.Raise(ctx); err != nil {
		return err
	}
	return idx.put(ctx, name, data)
}

// Upgrade raises a remote that exists, and returns the format that it had.
func Upgrade(ctx context.Context, remote Remote) (from int, err error) {
	idx := newIndex(remote)
	if from, err = idx.ReadFormat(ctx); err != nil {
		return 0, err
	}
	if from == 0 {
		return 0, idx.NoRemote()
	}
	return from, idx.Raise(ctx)
}
