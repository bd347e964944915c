package repo

import (
	"errors"
	"log/slog"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/tables"
)

var errNeedsReindex = errors.New("run `tensorfs reindex`")

// NeedsReindex reports whether err comes from damage to the index or the journal.
func NeedsReindex(err error) bool {
	return errors.Is(err, errNeedsReindex) || errors.Is(err, tables.ErrCorrupt)
}

// Salvage logs the damage that a listing has met, and returns the store as the
// sound records and the packs describe it. The result is only for reading.
func (r *Repo) Salvage(damage error) (*Repo, error) {
	r.salvaging.Lock()
	defer r.salvaging.Unlock()
	if r.salvaged != nil {
		if behind, err := r.Disk.Exists(journal.Path(r.salvaged.current.Load().Applied + 1)); !behind {
			return r.salvaged.Until(r.ctx), err
		}
	}
	x, err := r.rebuildInMemory()
	if err != nil {
		return nil, errors.Join(damage, err)
	}
	state, err := x.State()
	if err != nil {
		return nil, err
	}
	slog.Warn(damage.Error() + "; until then this shows what can still be read")
	r.salvaged = r.Reopen()
	r.salvaged.current.Store(&position{x, state})
	return r.salvaged, nil
}
