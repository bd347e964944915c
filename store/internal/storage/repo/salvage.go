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
	view, err := r.Rebuilt()
	if err != nil {
		return nil, errors.Join(damage, err)
	}
	slog.Warn(damage.Error() + "; until then this shows what can still be read")
	r.salvaged = view
	return view, nil
}

// Rebuilt returns the store as its packs and sound records describe it, whatever
// its index says. The result is only for reading, and has pins of its own.
func (r *Repo) Rebuilt() (*Repo, error) {
	x, err := r.rebuildInMemory()
	if err != nil {
		return nil, err
	}
	state, err := x.State()
	if err != nil {
		return nil, err
	}
	view := r.Reopen()
	view.current.Store(&position{x, state})
	return view, nil
}
