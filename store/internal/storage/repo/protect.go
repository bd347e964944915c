package repo

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// WithStaging runs work, which may write in the directory staging, while no gc deletes.
func (r *Repo) WithStaging(work func(staging string) error) error {
	unlock, err := r.LockToWrite()
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := r.Refresh(); err != nil {
		return err
	}
	staging, err := r.NewStaging()
	if err != nil {
		return err
	}
	defer staging.Close()
	return work(staging.Dir)
}

// Protect gives a pack parity, but refuses one in which an object that matters is damaged. If the
// pack were later restored from a backup, parity made now would bring the damage back.
func (r *Repo) Protect(ctx context.Context, staging string, name pack.Name, matters func(object.Key) bool) error {
	contents, err := pack.Read(r.Disk, name)
	if errors.Is(err, pack.ErrUnreadable) || contents.Stray > 0 {
		return fmt.Errorf("a header in %s is %w", name.Path(), chunks.ErrDamaged)
	} else if err != nil {
		return err
	}
	indexed, err := chunks.Indexed(r.Indexed, contents.Entries)
	if err != nil {
		return err
	}
	reader := r.Reader().Correcting()
	for i, entry := range contents.Entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		if indexed[i] != entry.Location || !matters(entry.Key) {
			continue
		}
		// A dead delta may outlast its base.
		if err := reader.Check(entry.Key); err != nil && !errors.Is(err, chunks.ErrAbsent) && !errors.Is(err, chunks.ErrEvicted) {
			return err
		}
	}
	return pack.Protect(r.Disk, staging, name)
}
