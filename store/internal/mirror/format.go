package mirror

import (
	"context"
	"fmt"

	"tensorfs/store/internal/shipment"
)

// readFormat returns a remote's format, or 0 if nothing has been pushed there.
func (c Client) readFormat(ctx context.Context) (int, error) {
	sizes, err := c.ListAll(ctx, shipment.FormatFile)
	size, found := sizes[shipment.FormatFile]
	if !found {
		return 0, err
	}
	text, err := c.get(ctx, shipment.FormatFile, min(size, 100))
	if err != nil {
		return 0, err
	}
	format, err := shipment.ParseFormat(text)
	if err != nil {
		return 0, fmt.Errorf("%v %w", c.Remote, err)
	}
	return format, nil
}

// Exists reports whether anything had been pushed to the remote at the last sync.
func (m *Mirror) Exists() bool { return m.format.Load() > 0 }

// Create marks a place as a remote.
func (m *Mirror) Create(ctx context.Context, format int) error {
	if err := m.put(ctx, shipment.FormatFile, shipment.Format(format)); err != nil {
		return err
	}
	m.format.CompareAndSwap(0, int64(format))
	return nil
}

// Raise brings a remote to the latest format, and returns the one that it had.
// Nothing else does, since machines that have not upgraded may share the remote.
func Raise(ctx context.Context, remote Remote) (from int, err error) {
	c := Client{remote}
	from, err = c.readFormat(ctx)
	switch {
	case err != nil || from == shipment.LatestFormat:
		return from, err
	case from == 0:
		return 0, c.NoRemote()
	}
	return from, c.put(ctx, shipment.FormatFile, shipment.Format(shipment.LatestFormat))
}
