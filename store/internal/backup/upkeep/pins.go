package upkeep

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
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

// bringPinned fetches what a Pin could not, or what a pin has come to stand for since.
func (w *writer) bringPinned(ctx context.Context) error {
	if len(w.settings.Pins) == 0 || !w.repo.Backup.Evicts() {
		return nil
	}
	keys, err := w.pinnedKeys(w.settings.Pins)
	if err != nil {
		return err
	}
	share, err := local.ShareOf(w.repo, keys...)
	if err == nil {
		_, err = local.Bring(ctx, w.repo, share.Packs, nil)
	}
	return w.tolerateLost(err)
}

func (w *writer) pinnedKeys(pins []string) (keys []object.Key, _ error) {
	for _, pin := range pins {
		more, err := local.Pinned(w.repo, pin)
		if errors.Is(err, chunks.ErrNotFound) { // it may come back
			continue
		} else if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	return keys, nil
}
