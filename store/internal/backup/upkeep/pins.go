package upkeep

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
)

// Pin keeps what local.Pinned finds from being evicted, and fetches what has been. It returns the size of that.
func Pin(ctx context.Context, r *repo.Repo, pin string, report progress.Func) (fetched int64, err error) {
	r = r.Until(ctx)
	if _, err := link.ReadSettings(r.Disk); err != nil {
		return 0, fmt.Errorf("nothing is evicted, as %w", err)
	}
	keys, err := local.Pinned(r, pin)
	if err != nil {
		return 0, err
	}
	if err := changeSettings(r, func(s *link.Settings) error {
		if !slices.Contains(s.Pins, pin) {
			s.Pins = append(s.Pins, pin)
		}
		return nil
	}); err != nil {
		return 0, err
	}
	share, err := local.ShareOf(r, keys...)
	if err != nil {
		return 0, err
	}
	if fetched, err = local.Bring(ctx, r, share.Packs, report); err != nil {
		return fetched, fmt.Errorf("%s is pinned, but not all of it is local yet: %w", pin, err)
	}
	return fetched, nil
}

// Unpin undoes Pin.
func Unpin(r *repo.Repo, pin string) error {
	if _, err := link.ReadSettings(r.Disk); err != nil {
		return err
	}
	return changeSettings(r, func(s *link.Settings) error {
		i := slices.Index(s.Pins, pin)
		if i < 0 {
			return fmt.Errorf("a pin of %s is %w: `tensorfs pin` lists them", pin, chunks.ErrNotFound)
		}
		s.Pins = slices.Delete(s.Pins, i, i+1)
		return nil
	})
}
