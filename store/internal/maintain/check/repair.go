package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/progress"
)

// Fetch makes trees whole from another copy, as far as that has them.
type Fetch func(ctx context.Context, layouts []object.ID) (fetched int64, err error)

// Repaired is the result of Repair.
type Repaired struct {
	// Verified is what a check finds afterwards.
	Verified
	// Mended counts the packs, warm copies and indexes that have been written
	// again, and Protected the packs that have been given parity.
	Mended    int `json:"mended"`
	Protected int `json:"protected_packs"`
	// Fetched counts the bytes that came from the backup or a remote.
	Fetched int64 `json:"fetched"`
	// Notices say what a new index has changed.
	Notices []string `json:"notices"`
}

// Repair cures what Verify would find, as far as it can. fetch may be nil.
func Repair(ctx context.Context, r *repo.Repo, options VerifyOptions, fetch Fetch) (result Repaired, err error) {
	result.Notices = []string{}
	if err := r.MustExist(); err != nil {
		return result, err
	}
	if err := mendIndex(r, &result); err != nil {
		return result, err
	}
	found, err := verify(ctx, r, options)
	if err != nil {
		return result, err
	}
	if found, err = cureFromBackup(ctx, found, options, &result); err != nil {
		return result, err
	}
	if len(found.result.Damage)+found.result.Unprotected == 0 {
		result.Verified = found.result
		return result, pack.Sync(r.Disk)
	}
	if err := r.WithStaging(func(staging string) error { return mendFiles(ctx, found, staging, &result) }); err != nil {
		return result, err
	}
	if fetch != nil && len(found.lostTrees) > 0 {
		fetched, err := fetch(ctx, slices.Collect(maps.Keys(found.lostTrees)))
		if result.Fetched += fetched; err != nil {
			return result, err
		}
	}
	if err := r.WithStaging(func(staging string) error { return protectFound(ctx, found, staging, options.Progress, &result) }); err != nil {
		return result, err
	}
	if result.Verified, err = Verify(ctx, r, options); err != nil {
		return result, err
	}
	return result, pack.Sync(r.Disk)
}

// mendIndex runs Reindex if the journal or the index needs it.
func mendIndex(r *repo.Repo, result *Repaired) error {
	uncacheJournalAndIndex(r)
	lost, err := r.LostRecords()
	if err == nil {
		err = r.Indexed.CheckAll()
	}
	if len(lost) == 0 && err == nil {
		return nil
	}
	if len(lost) == 0 && !errors.Is(err, tables.ErrCorrupt) && !errors.Is(err, journal.ErrCorrupt) {
		return err
	}
	reindexed, err := Reindex(r)
	result.Mended++
	result.Notices = append(result.Notices, reindexed.Problems...)
	return err
}

// mendFiles writes again the packs that parity can correct, and the damaged warm copies.
func mendFiles(ctx context.Context, found *verifier, staging string, result *Repaired) error {
	r := found.repo
	for name, health := range found.scrubber.Found() {
		if health.Corrected == 0 {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := pack.Mend(r.Disk, staging, name); errors.Is(err, pack.ErrUnreadable) || isGone(r, name, err) {
			continue // the last check tells
		} else if err != nil {
			return err
		}
		result.Mended++
	}
	for _, file := range found.badWarmCopies {
		if err := warm.Write(ctx, r, file.listing, file.entry, func(int64) {}); err != nil {
			return err
		}
		result.Mended++
	}
	return nil
}

// isGone reports whether err occurred because gc has deleted the pack since it was checked.
func isGone(r *repo.Repo, name pack.Name, err error) bool {
	if err == nil {
		return false
	}
	exists, statErr := r.Disk.Exists(name.Path())
	return !exists && statErr == nil
}

// protectFound gives parity to the packs in which a check has found none that works.
func protectFound(ctx context.Context, found *verifier, staging string, report progress.Func, result *Repaired) error {
	r := found.repo
	var names []pack.Name
	for name, health := range found.scrubber.Found() {
		if health.Unprotected > 0 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	matters, err := gc.Needed(ctx, r)
	if err != nil {
		return err
	}
	advance := progress.Counter(report, int64(len(names))*pack.TargetSize)
	for _, name := range names {
		err := r.Protect(ctx, staging, name, matters)
		if err == nil {
			result.Protected++
		} else if !errors.Is(err, chunks.ErrDamaged) && !isGone(r, name, err) {
			return err
		}
		advance(pack.TargetSize)
	}
	return nil
}

// Protect gives parity to the packs that layouts need and that have none: those of format 1, and any that have lost it.
func Protect(ctx context.Context, r *repo.Repo, layouts ...object.ID) error {
	return r.WithStaging(func(staging string) error {
		needed := map[pack.Name]bool{}
		w := r.NewWalk()
		w.OnObject = func(entry pack.Entry) { needed[entry.Location.Pack] = true }
		for _, layout := range layouts {
			if err := w.Visit(object.LayoutKey(layout)); err != nil {
				return err
			}
		}
		for name := range needed {
			has, err := pack.HasParity(ctx, r.Disk, name)
			if err == nil && !has {
				err = r.Protect(ctx, staging, name, func(object.Key) bool { return true })
			}
			if errors.Is(err, chunks.ErrDamaged) {
				return fmt.Errorf("%w: run `tensorfs verify --repair`", err)
			} else if err != nil {
				return err
			}
		}
		return pack.Sync(r.Disk)
	})
}
