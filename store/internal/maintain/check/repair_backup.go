package check

import (
	"context"
	"errors"
	"maps"
	"slices"

	"tensorfs/store/internal/backup/fetch"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/backup/upkeep"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
)

// cureFromBackup fetches the packs that parity cannot cure. It returns what a check finds afterwards.
func cureFromBackup(ctx context.Context, found *verifier, options VerifyOptions, result *Repaired) (*verifier, error) {
	r := found.repo
	if _, err := link.ReadSettings(r.Disk); err != nil || !slices.ContainsFunc(found.result.Damage, func(d Damage) bool { return !d.Correctable }) {
		return found, nil
	}
	suspects, err := found.suspects()
	if err != nil {
		return nil, err
	}
	fetched, needsReindex, err := upkeep.Cure(ctx, r, suspects)
	if result.Fetched += fetched; errors.Is(err, chunks.ErrUnreachable) || errors.Is(err, fetch.ErrNotKept) { // the rest can be done without
		result.Notices = append(result.Notices, err.Error())
	} else if err != nil {
		return nil, err
	}
	if needsReindex {
		if _, err := Reindex(r); err != nil {
			return nil, err
		}
	}
	if fetched == 0 {
		return found, nil
	}
	return verify(ctx, r, options)
}

// suspects returns the packs that parity has given up on, that the index names in vain, or whose outlines are damaged.
func (v *verifier) suspects() ([]pack.Name, error) {
	isSuspect := map[pack.Name]bool{}
	for name, health := range v.scrubber.Found() {
		if health.Unprotected > 0 {
			isSuspect[name] = true
		}
	}
	for _, name := range v.badOutlines {
		isSuspect[name] = true
	}
	space, err := local.Measure(v.repo)
	if err != nil {
		return nil, err
	}
	reader := v.repo.Reader()
	for entry, err := range v.repo.Indexed.AllObjects() {
		if err != nil {
			return nil, err
		}
		name := entry.Location.Pack
		if _, isLocal := space.Packs[name]; isLocal || isSuspect[name] {
			continue
		}
		err := reader.Check(entry.Key)
		isSuspect[name] = chunks.IsLost(err) && !errors.Is(err, chunks.ErrEvicted) && !errors.Is(err, chunks.ErrAbsent)
	}
	maps.DeleteFunc(isSuspect, func(_ pack.Name, is bool) bool { return !is })
	return slices.Collect(maps.Keys(isSuspect)), nil
}
