package main

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store"
)

// movePath is `add --move`. It reports what it has done even if it then fails.
func (a *app) movePath(ctx context.Context, s *store.Store, path string, options store.AddOptions) error {
	if store.WasHubCache(path) && !isOneModel(path, options) {
		return a.moveCache(ctx, s, path, options)
	}
	var finish func()
	options.Progress, finish = progress("moving")
	moved, err := s.Move(ctx, path, options)
	if finish(); moved.Name == "" {
		return err
	}
	return errors.Join(err, a.report(moved, func() {
		printAdded(moved.Added, options.DryRun)
		printDeleted(moved.Deleted, path, options.DryRun)
	}))
}

func (a *app) moveCache(ctx context.Context, s *store.Store, path string, options store.AddOptions) error {
	var finish func()
	options.Progress, finish = progress("moving")
	moved, err := s.MoveHubCache(ctx, path, options)
	if finish(); err != nil && len(moved.Added) == 0 {
		return err
	}
	reportErr := a.report(moved, func() {
		printCacheAdded(moved.Imported, options.DryRun)
		printDeleted(moved.Deleted, path, options.DryRun)
	})
	if warnAll("stays: ", moved.Skipped); err == nil && len(moved.Skipped) > 0 {
		err = fmt.Errorf("%s of the cache not moved: look before you delete it", count(len(moved.Skipped), "part"))
	}
	return errors.Join(err, reportErr)
}

func printDeleted(deleted store.Deleted, path string, dryRun bool) {
	if dryRun {
		say("would then delete from %s what the proof finds held", path)
		return
	}
	say("deleted %s (%s) from %s", count(deleted.Files, "file"), size(deleted.Bytes), path)
}
