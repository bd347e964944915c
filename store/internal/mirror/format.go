package mirror

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/shipment"
	"tensorfs/store/internal/stub"
)

// ReadFormat returns a remote's format, or 0 if nothing has been pushed there.
func (c Client) ReadFormat(ctx context.Context) (int, error) {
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

// Create marks a place as a remote of at least the given format, unless it is a
// remote by now, and returns the format that it has. s is what a sync has found there.
func (m *Mirror) Create(ctx context.Context, s *Survey, least int) (int, error) {
	shown, err := m.formatOfContents(ctx, s)
	if err != nil {
		return 0, err
	}
	format, err := m.ReadFormat(ctx) // another push may have come first
	if err == nil && format == 0 {
		format = max(least, shown)
		err = m.put(ctx, shipment.FormatFile, shipment.Format(format))
	}
	if err != nil {
		return 0, err
	}
	m.format.CompareAndSwap(0, int64(format))
	return format, nil
}

// formatOfContents returns the lowest format in which a remote that has lost its format file can be read whole.
func (m *Mirror) formatOfContents(ctx context.Context, s *Survey) (int, error) {
	for name := range s.bundled() {
		if _, isLoose := s.loose[name]; !isLoose {
			return shipment.FormatOfUpkeep, nil
		}
	}
	format := shipment.FormatOfNewRemotes
	records := slices.DeleteFunc(slices.Sorted(maps.Keys(s.loose)), shipment.IsTable)
	err := m.getAll(ctx, records, s.loose, func(name string, data []byte) error {
		if record, err := decodeRecord(name, data); err == nil {
			format = max(format, formatOfRecord(record))
		}
		return nil
	})
	return format, err
}

// formatOfRecord returns the lowest format in which a record can have been written.
func formatOfRecord(record *shipment.Record) int {
	hasTurn := func(name shipment.Name) bool { return name.Turn > 0 }
	isAdopted := func(item journal.Item) bool { return strings.HasPrefix(item.Kind, stub.Kinds) }
	switch {
	case record.Bundle != "" || len(record.Removed) > 0 || slices.ContainsFunc(record.Names, hasTurn):
		return shipment.FormatOfUpkeep
	case slices.ContainsFunc(record.Items, isAdopted):
		return stub.Format
	}
	return shipment.FormatOfNewRemotes
}

// Raise brings a remote to the latest format, and returns the one that it had.
// Nothing else does, since machines that have not upgraded may share the remote.
func Raise(ctx context.Context, remote Remote) (from int, err error) {
	c := Client{remote}
	from, err = c.ReadFormat(ctx)
	switch {
	case err != nil || from == shipment.LatestFormat:
		return from, err
	case from == 0:
		return 0, c.NoRemote()
	}
	return from, c.put(ctx, shipment.FormatFile, shipment.Format(shipment.LatestFormat))
}
