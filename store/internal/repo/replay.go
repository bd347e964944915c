package repo

import (
	"errors"
	"fmt"
	"io/fs"

	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/indexer"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/lock"
	"tensorfs/store/internal/tables"
)

// position is the index in use and what it was last seen to have applied.
type position struct {
	index *tables.Index
	tables.State
}

// Index returns the index in use, or nil if there is no store or no refresh yet.
func (r *Repo) Index() *tables.Index {
	if at := r.current.Load(); at != nil {
		return at.index
	}
	return nil
}

// Refresh brings the index up to the last committed record. While nothing
// changes it costs one stat.
func (r *Repo) Refresh() (tables.State, error) {
	if exists, err := r.Exists(); !exists {
		return tables.State{}, err
	}
	if r.current.Load() == nil {
		// An index that is missing or damaged is left for catchUp to find.
		if state, err := r.stateOf(r.onDisk); err == nil {
			r.current.CompareAndSwap(nil, &position{r.onDisk, state})
		}
	}
	if at := r.current.Load(); at != nil {
		if behind, err := r.Disk.Exists(journal.Path(at.Applied + 1)); !behind {
			return at.State, err
		}
	}
	if err := r.lockAndCatchUp(); err != nil {
		return tables.State{}, err
	}
	return r.current.Load().State, nil
}

func (r *Repo) lockAndCatchUp() error {
	r.replaying.Lock()
	defer r.replaying.Unlock()
	release, err := r.lock(commitSlot, lock.Exclusive)
	writable := err == nil
	if disk.IsReadOnly(err) {
		release, err = r.lock(commitSlot, lock.Shared)
	}
	if err == nil {
		defer release()
	} else if !errors.Is(err, fs.ErrNotExist) { // without a lock file nobody is writing
		return err
	}
	err = r.readFormat()
	if errors.Is(err, errNewerFormat) && r.current.Load() != nil {
		return nil // a running mount goes on with what it has, and applies nothing that it may misread
	} else if err != nil {
		return err
	}
	return r.catchUp(writable)
}

// catchUp applies the records that the index lacks: on disk if it can, and
// otherwise to a copy in memory, so that a full or read-only store still
// opens. The caller holds r.replaying and the commit lock.
func (r *Repo) catchUp(writable bool) error {
	err := r.replay(r.onDisk, writable)
	// Nobody can run reindex on read-only media, so damage there needs a rebuild too.
	mustRebuild := errors.Is(err, tables.ErrMissing) || !writable && errors.Is(err, tables.ErrCorrupt)
	if mustRebuild && writable {
		err = r.rebuildMissing()
	} else if mustRebuild {
		err = tables.ErrUnwritable
	}
	if !errors.Is(err, tables.ErrUnwritable) && !disk.IsFull(err) {
		return tables.WithCure(err)
	}
	if r.inMemory == nil {
		if r.inMemory, err = r.indexInMemory(mustRebuild); err != nil {
			return err
		}
	}
	return tables.WithCure(r.replay(r.inMemory, true))
}

func (r *Repo) indexInMemory(rebuild bool) (*tables.Index, error) {
	if !rebuild {
		return tables.InMemory(r.onDisk)
	}
	x, err := tables.InMemory(nil)
	if err != nil {
		return nil, err
	}
	if _, err := indexer.Rebuild(r.Disk, x, nil, r.Format()); err != nil {
		return nil, err
	}
	return x, nil
}

// stateOf takes an index on disk for missing if an older program has written it
// since the store was raised: that may have skipped what it did not understand.
func (r *Repo) stateOf(x *tables.Index) (tables.State, error) {
	state, err := x.State()
	if err == nil && x == r.onDisk && !r.isCurrent(state) {
		return state, tables.ErrMissing
	}
	return state, err
}

// replay applies later records to x, and makes it the index in use.
func (r *Repo) replay(x *tables.Index, writable bool) error {
	for {
		state, err := r.stateOf(x)
		if err != nil {
			return err
		}
		record, encoded, err := journal.Read(r.Disk, state.Applied+1)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			r.current.Store(&position{x, state})
			return nil
		case errors.Is(err, journal.ErrCorrupt):
			return fmt.Errorf("%w: run `tensorfs reindex`", err)
		case err != nil:
			return err
		case !writable:
			return tables.ErrUnwritable
		}
		// Its writer may have died between the rename and this sync, and the
		// index on disk must never be ahead of the journal.
		if x == r.onDisk {
			if err := r.Disk.Sync(journal.Dir); err != nil {
				return fmt.Errorf("%w: %w", tables.ErrUnwritable, err)
			}
		}
		if err := indexer.Apply(r.Disk, x, record, encoded); err != nil {
			return err
		}
	}
}
