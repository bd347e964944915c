package repo

import (
	"errors"
	"fmt"
	"io/fs"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// catchUp applies the records that the index lacks: on disk if it can, and
// otherwise to a copy in memory, so that a store that is full, read-only or
// locked by a stopped process still opens. Only a caller that holds the commit
// lock may say that the index is writable.
func (r *Repo) catchUp(writable bool) error {
	at, err := r.replay(r.onDisk, writable)
	// Nobody can run reindex on read-only media, so damage there needs a rebuild too.
	mustRebuild := errors.Is(err, tables.ErrMissing) || !writable && errors.Is(err, tables.ErrCorrupt)
	if mustRebuild && writable {
		at, err = r.rebuildMissing()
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
	x := r.inMemory.Load()
	if x == nil {
		if x, err = r.indexInMemory(rebuild); err != nil {
			return nil, err
		}
		r.inMemory.Store(x)
	}
	return r.replay(x, true)
}

func (r *Repo) indexInMemory(rebuild bool) (*tables.Index, error) {
	if !rebuild {
		return tables.InMemory(r.onDisk)
	}
	_, before := r.onDisk.State()
	x, err := r.rebuildInMemory()
	// Whoever has made the index meanwhile may have gone on to write packs,
	// which the rebuild would take for those of a lost record.
	if _, after := r.onDisk.State(); before != nil && after == nil {
		return tables.InMemory(r.onDisk)
	}
	return x, err
}

func (r *Repo) rebuildInMemory() (*tables.Index, error) {
	x, err := tables.InMemory(nil)
	if err != nil {
		return nil, err
	}
	if _, err := buildIndex(r.Disk, x, nil); err != nil {
		return nil, err
	}
	return x, nil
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
			return &position{x, state}, nil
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
