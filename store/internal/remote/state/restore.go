package state

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// RestoreTables writes the table of each sound pack that has none, and returns how many it has written.
// Without it, what a lost table or bundle has listed would look like the leftovers of a killed push.
// s is what a sync has just found. With mayFail, a refused write is ignored unless the pack holds a layout.
func (idx *Index) RestoreTables(ctx context.Context, s *SyncResult, mayFail bool) (restored int, err error) {
	listed, err := idx.ListAll(ctx, wire.Packs)
	if err != nil {
		return 0, err
	}
	bundled := s.bundled()
	for path, stored := range listed {
		name, isPack := wire.PackAt(path)
		table := wire.TableOf(name)
		if _, isLoose := s.loose[table]; !isPack || isLoose || bundled[table] {
			continue
		}
		data, err := idx.get(ctx, path, stored.Size)
		if errors.Is(err, fs.ErrNotExist) { // a gc has deleted it
			continue
		} else if err != nil {
			return restored, err
		}
		headers := headersOf(name, data)
		entries, _, isSound := pack.ParseTable(name, headers)
		if !isSound {
			continue
		}
		// A table has no more than its pack has, so it needs no newer format.
		if err := idx.put(ctx, table, headers); err == nil {
			restored++
		} else if !mayFail || slices.ContainsFunc(entries, isLayout) {
			return restored, fmt.Errorf("%w: %w", ErrNoTable, err)
		}
	}
	return restored, nil
}

// ErrNoTable is a failure to restore a table.
var ErrNoTable = errors.New("a pack has no table")

func isLayout(entry pack.Entry) bool { return entry.Key.Kind == object.KindLayout }

// headersOf returns a pack's table. If a header is damaged, that does not parse.
func headersOf(name pack.Name, data []byte) (table []byte) {
	contents, _ := pack.Scan(name, bytes.NewReader(data), int64(len(data))) // memory cannot fail
	var end int64
	for _, entry := range contents.Entries {
		table = append(table, data[end:entry.Location.Offset]...)
		end = entry.Location.Offset + entry.Location.Length
	}
	return table
}
