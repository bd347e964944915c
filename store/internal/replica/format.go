package replica

import (
	"context"
	"fmt"

	"tensorfs/store/internal/shipment"
)

// readFormat returns a remote's format, or 0 if nothing has been pushed there.
func (c client) readFormat(ctx context.Context) (int, error) {
	sizes, err := c.list(ctx, shipment.FormatFile)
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
		return 0, fmt.Errorf("%v %w", c.remote, err)
	}
	return format, nil
}

// Raise brings a remote to the latest format, and returns the one that it had.
// Nothing else does, since machines that have not upgraded may share the remote.
func Raise(ctx context.Context, remote Remote) (from int, err error) {
	c := client{remote}
	from, err = c.readFormat(ctx)
	switch {
	case err != nil || from == shipment.LatestFormat:
		return from, err
	case from == 0:
		return 0, c.errNoRemote()
	}
	return from, c.put(ctx, shipment.FormatFile, shipment.Format(shipment.LatestFormat))
}
