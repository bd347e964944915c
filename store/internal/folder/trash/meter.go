//go:build linux

package trash

import (
	"errors"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Meter finds out what trees hold that nothing else does. The caller keeps gc away.
type Meter struct {
	walk  *chunks.Walk
	added int64
}

// NewMeter starts with all that is held, except by the holds that skip picks.
func NewMeter(r *repo.Repo, skip func(tables.Hold) bool) (*Meter, error) {
	m := &Meter{walk: r.NewWalk()}
	for hold, err := range r.Indexed.Holds(nil) {
		if err == nil && !skip(hold) {
			_, err = m.Add(hold.Layout)
		}
		if err == nil {
			err = r.Context().Err()
		}
		if err != nil {
			return nil, err
		}
	}
	m.walk.OnObject = func(entry pack.Entry) { m.added += entry.Size() }
	// Deltas can be encoded anew without their base, which frees up to what a delta takes.
	m.walk.OnChunk = func(chunk object.Piece) {
		if m.walk.IsOnlyBase(object.ChunkKey(chunk.ID)) {
			m.added += chunk.Size / 3
		}
	}
	return m, nil
}

// Add returns the bytes that trees hold beyond those before them.
func (m *Meter) Add(layouts ...object.ID) (int64, error) {
	m.added = 0
	for _, layout := range layouts {
		if err := m.walk.Visit(object.LayoutKey(layout)); err != nil && !errors.Is(err, chunks.ErrDamaged) {
			return 0, err
		}
	}
	return m.added, nil
}
