package repo

import (
	"errors"
	"log/slog"

	"tensorfs/store/internal/storage/tables"
)

var (
	errNeedsReindex = errors.New("run `tensorfs reindex`")
	errIsRebuilt    = errors.New("a store that is read without its index cannot be changed")
)

// NeedsReindex reports whether err comes from damage to the index or the journal.
func NeedsReindex(err error) bool {
	return errors.Is(err, errNeedsReindex) || errors.Is(err, tables.ErrCorrupt)
}

// Salvage logs the damage that a listing has met, and returns what Rebuilt does. It keeps that until the store changes.
func (r *Repo) Salvage(damage error) (*Repo, error) {
	r.salvaging.Lock()
	defer r.salvaging.Unlock()
	if r.salvaged != nil {
		if fresh, err := r.isLast(r.salvaged.current.Load().Applied); fresh || err != nil {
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

// Rebuilt returns the store as its packs and sound records describe it now, whatever its index says.
// A folder's current version is then its newest whole one, if it has any; a warning says so if that
// is not the newest. The result writes nothing, refuses changes, and has pins of its own.
func (r *Repo) Rebuilt() (*Repo, error) {
	if err := r.MustExist(); err != nil {
		return nil, err
	}
	x, result, err := r.rebuildInMemory()
	if err != nil {
		return nil, err
	}
	// Any other index keeps these versions, or gc would free what is left of them.
	for _, folder := range result.incomplete {
		slog.Warn(folder.notice + ", as packs are missing or damaged; this shows its newest whole one")
		if err := x.DeleteItems(tables.VersionKind, folder.keys); err != nil {
			return nil, err
		}
	}
	state, err := x.State()
	if err != nil {
		return nil, err
	}
	view := r.Reopen()
	view.isRebuilt = true
	view.current.Store(&position{x, state})
	return view, nil
}
