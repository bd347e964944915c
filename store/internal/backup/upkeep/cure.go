package upkeep

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// Cure puts the backup's copies in the place of suspects, and of the packs that the store lacks. It
// returns their size, and whether the index may not know some. A store without a backup gets none.
func Cure(ctx context.Context, r *repo.Repo, suspects []pack.Name) (fetched int64, needsReindex bool, err error) {
	settings, err := link.ReadSettings(r.Disk)
	if errors.Is(err, link.ErrNone) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	place, err := link.Open(ctx, settings)
	if err != nil {
		return 0, false, link.Unreachable(settings.URL, err)
	}
	owner, err := place.Owner(ctx)
	if err != nil {
		return 0, false, err
	}
	held, err := ledger.Load(ctx, place)
	if err != nil {
		return 0, false, err
	}
	for name, p := range held.Packs {
		_, err := pack.SizeOf(r.Disk, name)
		isAbsent := errors.Is(err, fs.ErrNotExist)
		// Another store's later packs are nothing to this one.
		if !slices.Contains(suspects, name) && (!isAbsent || owner != settings.Claim) {
			continue
		}
		contents, unreadable := pack.Read(r.Disk, name)
		err = r.Backup.Bring(ctx, name, true)
		if err == nil {
			fetched, needsReindex = fetched+p.Size, needsReindex || unreadable != nil || contents.Stray > 0 || contents.Size != p.Size
		} else if !errors.Is(err, chunks.ErrDamaged) && !errors.Is(err, fs.ErrNotExist) { // the next check tells of those
			return fetched, needsReindex, err
		}
	}
	return fetched, needsReindex, nil
}
