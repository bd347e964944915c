//go:build linux

// Package trash decides when the old versions of adopted folders go: after
// [history.Keep], and sooner, the oldest first, once they hold more than [history.Room].
package trash

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/volume"
)

const (
	// overdue lets expired versions gather, as freeing any has to find out what is still needed.
	overdue = 3 * time.Hour
	// poll is how often the disk's free space is looked at while there is anything to give back.
	poll = 2 * time.Second
)

// Trash is one process's view of what its store keeps only for undo.
// Measuring that takes a walk, so it goes by an upper bound for as long as that fits.
type Trash struct {
	repo *repo.Repo
	// Free returns the free space of the store's disk, and Now the time.
	Free func() int64
	Now  func() time.Time

	mu sync.Mutex
	// retired has the sizes of the absorbed files that have left their folder since the last measuring.
	retired map[object.ID]int64

	// tending guards the rest.
	tending sync.Mutex
	// old are the versions that it may drop, as of the record with the number seen.
	old  []history.Old
	seen uint64
	// held is what the old versions in measured held then.
	held     int64
	measured map[object.ID]bool
}

// New returns the trash of a store.
func New(r *repo.Repo) *Trash {
	return &Trash{repo: r, Free: func() int64 { return volume.Free(r.Dir()) }, Now: time.Now, retired: map[object.ID]int64{}}
}

// Add tells of an absorbed file whose item has gone. Perhaps no version has it.
func (t *Trash) Add(layout object.ID, size int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.retired[layout] = size + size/32 + 1
}

// Tend drops and frees what is due, of the folders that ours returns. It returns when to call it again, or zero.
func (t *Trash) Tend(ctx context.Context, ours func() (map[string]bool, error)) (next time.Time, freed bool, err error) {
	t.tending.Lock()
	defer t.tending.Unlock()
	r := t.repo.Until(ctx)
	if err := t.refresh(r, ours); err != nil {
		return next, false, err
	}
	t.mu.Lock()
	retired := maps.Clone(t.retired)
	t.mu.Unlock()
	room := history.Room(t.Free())
	waiting, due, err := gc.Waiting(r)
	if err != nil {
		return next, false, err
	}
	hasLateSource, err := r.HasLateSource()
	if err != nil {
		return next, false, err
	}
	freed = hasLateSource || waiting > room || waiting > 0 && due.Before(t.Now())
	isOverdue := func(o history.Old) bool { return o.Expiry().Add(overdue).Before(t.Now()) }
	bound := t.bound(retired)
	isFull := bound > room || slices.ContainsFunc(t.old, isOverdue)
	if isFull {
		hasGarbage, err := t.expire(r, room, retired)
		if err != nil {
			return next, false, err
		}
		freed = freed || hasGarbage
	}
	if freed {
		if err := Free(ctx, r, room); err != nil {
			t.held = room + bound // so that it is tried again
			return next, true, err
		}
	}
	if isFull {
		t.mu.Lock()
		maps.DeleteFunc(t.retired, func(layout object.ID, _ int64) bool { return retired[layout] > 0 })
		t.mu.Unlock()
	}
	if bound > 0 || waiting > 0 {
		next = time.Now().Add(poll)
	}
	return next, freed, nil
}

// refresh reads the old versions if anything has changed. The first time, it also finds what an earlier process has left unfreed.
// Without ours it reads the versions of all folders, and nothing else.
func (t *Trash) refresh(r *repo.Repo, ours func() (map[string]bool, error)) error {
	state, err := r.Refresh()
	if err != nil || state.Applied == t.seen {
		return err
	}
	if t.seen == 0 && ours != nil {
		if err := t.addSpares(r); err != nil {
			return err
		}
	}
	old, err := history.OldVersions(r.Indexed)
	if err != nil {
		return err
	}
	if ours != nil {
		folders, err := ours()
		if err != nil {
			return err
		}
		old = slices.DeleteFunc(old, func(o history.Old) bool { return !folders[o.Folder] })
	}
	t.old, t.seen = old, state.Applied
	slices.SortStableFunc(t.old, func(a, b history.Old) int { return b.Next.Time.Compare(a.Next.Time) })
	return nil
}

func (t *Trash) bound(retired map[object.ID]int64) int64 {
	bound := t.held
	for _, size := range retired {
		bound += size
	}
	for _, o := range t.old {
		if !t.measured[o.Layout] {
			bound += o.Next.Replaced
		}
	}
	return bound
}

// measure finds how many of the newest old versions are neither too old nor too large for room, and what they hold. The caller keeps gc away.
func (t *Trash) measure(r *repo.Repo, room int64) (m *Meter, kept int, held int64, err error) {
	isOld := map[string]bool{}
	for _, o := range t.old {
		isOld[o.Key()] = true
	}
	m, err = NewMeter(r, func(hold tables.Hold) bool {
		kind, key := hold.Item()
		return kind == stub.VersionKind && isOld[key]
	})
	for ; err == nil && kept < len(t.old) && !t.old[kept].Expiry().Before(t.Now()); kept++ {
		var more int64
		if more, err = m.Add(t.old[kept].Layout); held+more > room {
			break
		}
		held += more
	}
	return m, kept, held, err
}

func (t *Trash) noteMeasured(held int64) {
	t.held, t.measured = held, map[object.ID]bool{}
	for _, o := range t.old {
		t.measured[o.Layout] = true
	}
}

// expire drops the versions that are too old or do not fit. It reports whether there is anything to free.
func (t *Trash) expire(r *repo.Repo, room int64, retired map[object.ID]int64) (hasGarbage bool, err error) {
	kept, held := 0, int64(0)
	err = r.WithoutGC(func() (err error) {
		var m *Meter
		if m, kept, held, err = t.measure(r, room); err != nil {
			return err
		}
		hasGarbage = t.held > room
		for layout := range retired {
			hasGarbage = hasGarbage || !m.walk.Has(object.LayoutKey(layout))
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	var dropped []history.Version
	for _, o := range t.old[kept:] {
		dropped = append(dropped, o.Version)
	}
	if err := history.Drop(r, dropped); err != nil {
		return false, err
	}
	if len(dropped) > 0 && t.old[kept].Expiry().After(t.Now()) {
		slog.Info("old versions have gone early, as they held more than a tenth of the disk's free space", "versions", len(dropped))
	}
	t.old = t.old[:kept]
	t.noteMeasured(held)
	return hasGarbage || len(dropped) > 0, nil
}

// Free gives back the space of what folders no longer hold. The packs that this replaces may wait in room.
func Free(ctx context.Context, r *repo.Repo, room int64) error {
	if _, err := gc.Reclaim(ctx, r, gc.ReclaimOptions{Room: room}); err != nil {
		return fmt.Errorf("cannot free the space of removed files: %w", err)
	}
	return dropDeadSpares(r)
}
