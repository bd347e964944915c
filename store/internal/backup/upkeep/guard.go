package upkeep

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// secure is copyPack for a pack that may be damaged, or may have no parity.
func (w *writer) secure(ctx context.Context, name pack.Name) (ledger.Pack, error) {
	if err := w.giveParity(ctx, name); err != nil {
		return ledger.Pack{}, err
	}
	// No state need have a copy for it to be the only good one.
	listed := ledger.Pack{Size: w.ledger.Objects[name.Path()].Size}
	if listed.Size == 0 {
		return w.copyPack(ctx, name)
	}
	if isUnsound, err := isUnsound(ctx, w.repo, name); err != nil {
		return listed, err
	} else if isUnsound {
		if fault, _, err := w.checkCopy(ctx, name, listed.Size); fault == "" || err != nil {
			return listed, err
		}
	}
	return w.copyPack(ctx, name)
}

// giveParity is for the packs of format 1, and any that have lost theirs: without it nothing can check the backup's copy.
func (w *writer) giveParity(ctx context.Context, name pack.Name) error {
	has, err := pack.HasParity(ctx, w.repo.Disk, name)
	if err == nil && !has {
		err = w.repo.WithStaging(func(staging string) error {
			return w.repo.Protect(ctx, staging, name, func(object.Key) bool { return true })
		})
	}
	if errors.Is(err, chunks.ErrDamaged) || errors.Is(err, fs.ErrNotExist) { // the copying knows what to do then
		return nil
	}
	return err
}

// isUnsound reports whether a pack is on the disk, and its parity cannot tell that it is right.
func isUnsound(ctx context.Context, r *repo.Repo, name pack.Name) (bool, error) {
	scrubber := pack.NewScrubber(r.Disk)
	if err := scrubber.Scrub(ctx, name); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return scrubber.Found()[name].Unprotected > 0, nil
}

// checkBroughtBack fails unless the store can do without the backup's copies of the packs that
// were evicted. A fetch keeps even a damaged one, since most objects in it may be whole.
func checkBroughtBack(ctx context.Context, r *repo.Repo) error {
	names, err := pack.Outlined(r.Disk)
	if err != nil {
		return err
	}
	var matters func(object.Key) bool
	for _, name := range names {
		if isUnsound, err := isUnsound(ctx, r, name); err != nil {
			return err
		} else if !isUnsound {
			continue
		}
		// The damage may have happened on the way.
		if err := r.Backup.Bring(ctx, name, true); err == nil {
			continue
		} else if !errors.Is(err, chunks.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := r.WithStaging(func(staging string) (err error) {
			if matters == nil {
				if matters, err = gc.Needed(ctx, r); err != nil {
					return err
				}
			}
			return r.Protect(ctx, staging, name, matters)
		}); err != nil {
			return fmt.Errorf("%s has not come back whole: %w", name.Path(), err)
		}
	}
	return nil
}
