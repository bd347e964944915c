package repo

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// errOvertaken occurs when the records that an index lacks are gone, as after a compaction.
var errOvertaken = errors.New("is out of date")

// catchUp applies the records that the index lacks: on disk if it can, and
// otherwise to a copy in memory, so that a store that is full, read-only or
// locked by a stopped process still opens. Only a caller that holds the commit
// lock may say that the index is writable.
func (r *Repo) catchUp(writable bool) error {
	at, err := r.replay(r.onDisk, writable)
	// Nobody can run reindex on read-only media, so damage there needs a rebuild too.
	mustRebuild := errors.Is(err, tables.ErrMissing) || errors.Is(err, errOvertaken) || !writable && errors.Is(err, tables.ErrCorrupt)
	if mustRebuild && writable {
		at, err = r.rebuildUnusable(err)
	} else if mustRebuild {
		err = tables.ErrUnwritable
	}
	if err == nil {
		r.dropMemory()
	} else if errors.Is(err, tables.ErrUnwritable) || errors.Is(err, lock.ErrBusy) || disk.IsFull(err) {
		at, err = r.replayInMemory(mustRebuild)
	}
	if err != nil {
		return tables.WithCure(err)
	}
	if writable {
		r.current.Store(at)
	} else {
		r.advance(at)
	}
	return nil
}

func (r *Repo) dropMemory() { r.inMemory.Store(nil) }

func (r *Repo) replayInMemory(rebuild bool) (at *position, err error) {
	r.replaying.Lock()
	defer r.replaying.Unlock()
	if x := r.inMemory.Load(); x != nil {
		if at, err = r.replay(x, true); !errors.Is(err, errOvertaken) {
			return at, err
		}
	}
	x, err := r.indexInMemory(rebuild)
	if err != nil {
		return nil, err
	}
	r.inMemory.Store(x)
	return r.replay(x, true)
}

func (r *Repo) indexInMemory(rebuild bool) (*tables.Index, error) {
	if !rebuild {
		return tables.InMemory(r.onDisk)
	}
	_, before := r.onDisk.State()
	x, _, err := r.rebuildInMemory()
	// Whoever has made the index meanwhile may have gone on to write packs,
	// which the rebuild would take for those of a lost record.
	if _, after := r.onDisk.State(); before != nil && after == nil {
		return tables.InMemory(r.onDisk)
	}
	return x, err
}

// rebuildInMemory takes no lock, so it starts again if records seem lost that a compaction may just have deleted.
func (r *Repo) rebuildInMemory() (x *tables.Index, result Rebuilt, err error) {
	for lost := []uint64(nil); ; lost = result.Lost {
		if x, err = tables.InMemory(nil); err != nil {
			return nil, result, err
		}
		if result, err = buildIndex(r.Disk, x, nil); err != nil || len(result.Lost) == 0 || slices.Equal(result.Lost, lost) {
			return x, result, err
		}
	}
}

// replay applies later records to x.
func (r *Repo) replay(x *tables.Index, writable bool) (*position, error) {
	for {
		state, err := x.State()
		if err != nil {
			return nil, err
		}
		record, encoded, err := journal.Read(r.Disk, state.Applied+1)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			if isAtEnd, err := r.isAtEnd(x, state); isAtEnd || err != nil {
				return &position{x, state}, err
			}
			continue
		case errors.Is(err, journal.ErrCorrupt):
			return nil, fmt.Errorf("%w: %w", err, errNeedsReindex)
		case err != nil:
			return nil, err
		case !writable:
			return nil, tables.ErrUnwritable
		}
		if err := r.prepareToApply(x); err != nil {
			return nil, err
		}
		if err := applyRecord(r.Disk, x, record, encoded); err != nil {
			return nil, err
		}
	}
}

// isAtEnd is for an index whose next record was not found. It reports false if that, or the index, has come along since.
func (r *Repo) isAtEnd(x *tables.Index, state tables.State) (bool, error) {
	if isLast, err := r.isLast(state.Applied); isLast || err != nil {
		return isLast, err
	}
	if _, _, err := journal.Read(r.Disk, state.Applied+1); !errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if now, err := x.State(); now != state || err != nil {
		return false, err
	}
	return false, fmt.Errorf("%s %w", tables.File, errOvertaken)
}

func (r *Repo) prepareToApply(x *tables.Index) error {
	if x.IsInMemory() {
		return r.readFormat() // without the commit lock, the record may be of a format that has just come
	}
	// The record's writer may have died between the rename and this sync, and
	// the index on disk must never be ahead of the journal.
	if err := r.Disk.Sync(journal.Dir); err != nil {
		return fmt.Errorf("%w: %w", tables.ErrUnwritable, err)
	}
	return nil
}
