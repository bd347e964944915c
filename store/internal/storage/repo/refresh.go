package repo

import (
	"context"
	"errors"

	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// position is the index in use and what it was last seen to have applied.
type position struct {
	index *tables.Index
	tables.State
}

// Index returns the index in use, or nil if there is no store or no refresh yet.
func (r *Repo) Index() *tables.Index {
	if x := r.indexToRead(); x != nil {
		return x.Until(r.ctx)
	}
	return nil
}

func (r *Repo) indexToRead() *tables.Index {
	if at := r.current.Load(); at != nil {
		return at.index
	}
	return nil
}

// Refresh brings the index up to the last change that has been reported as
// done. While nothing changes it costs two stats. It never waits for another
// process for more than a moment.
func (r *Repo) Refresh() (tables.State, error) {
	if r.isRebuilt {
		return r.current.Load().State, nil
	}
	if exists, err := r.Exists(); !exists {
		return tables.State{}, err
	}
	if r.current.Load() == nil {
		r.readDiskState()
	}
	if at := r.current.Load(); at != nil {
		if fresh, err := r.isLast(at.Applied); fresh || err != nil {
			return at.State, err
		}
	}
	err := r.catchUpToRead()
	// After a raise by a newer program, a running mount goes on with what it
	// has, and applies nothing that it may misread.
	at := r.current.Load()
	if err != nil && (at == nil || !errors.Is(err, errNewerFormat)) {
		return tables.State{}, err
	}
	return at.State, nil
}

// readDiskState notes the records that other processes have applied. An index that is missing or
// damaged is left for catchUp to find.
func (r *Repo) readDiskState() {
	if state, err := r.onDisk.State(); err == nil {
		r.advance(&position{r.onDisk, state})
	}
}

// advance is for those without the commit lock. It never goes back, since the
// lock's holder takes the next record's number from the position.
func (r *Repo) advance(to *position) {
	for {
		at := r.current.Load()
		if at != nil && at.Applied > to.Applied || r.current.CompareAndSwap(at, to) {
			return
		}
	}
}

func (r *Repo) catchUpToRead() error {
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	if err := r.readFormat(); err != nil {
		return err
	}
	if fresh, err := r.isFresh(); fresh || err != nil {
		return err
	}
	// The record's writer has died, or found the disk full.
	holder, err := lock.Briefly(func(ctx context.Context) (*lock.Holder, error) {
		return r.slots.Acquire(ctx, commitSlot, lock.Exclusive)
	})
	if errors.Is(err, lock.ErrBusy) || disk.IsReadOnly(err) {
		return r.catchUp(false)
	} else if err != nil {
		return err
	}
	defer holder.Close()
	if err := r.readFormat(); err != nil {
		return err
	}
	impatient := &Repo{r.shared, r.ctx, r.onDisk.Briefly()}
	return impatient.catchUp(holder.HasFile()) // a copy without its lock file is left as it is
}

// isFresh reports whether the index lacks at most a record that its writer is
// still applying, and so has told nobody of.
func (r *Repo) isFresh() (bool, error) {
	r.readDiskState()
	at := r.current.Load()
	if at == nil {
		return false, nil
	}
	if fresh, err := r.isLast(at.Applied); fresh || err != nil {
		if !at.index.IsInMemory() {
			r.dropMemory()
		}
		return err == nil, err
	}
	next := at.Applied + 1
	writers, err := r.heldSlots(recordSlots+int64(next), recordSlots+int64(next)+1)
	return len(writers) > 0, err
}
