//go:build linux

package folder

import (
	"context"

	"tensorfs/store"
	"tensorfs/store/internal/folder/adopt"
	"tensorfs/store/internal/folder/capture"
	"tensorfs/store/internal/folder/restore"
	"tensorfs/store/internal/storage/repo"
)

type (
	// Version is one state of a folder: its ID and Time, its Files and Size, and how many files it is Lacking.
	Version = adopt.Version
	// Haste says what Commit does not wait for.
	Haste = capture.Haste
	// Loss is a Path that was removed or overwritten, which a Version keeps Until some time.
	Loss = restore.Loss
	// RestoreOptions adjusts Restore: a Version or the time At which it was current,
	// a directory To write to, and whether to Force the replacing of files that differ.
	RestoreOptions = restore.Options
	// Restored is the result of Restore. It has not done all if it has Differing paths or Problems.
	Restored = restore.Restored
)

const (
	// Removals has the current version do without what has just been removed.
	Removals = capture.Removals
	// Everything has it take every file as it is now, settled or not.
	Everything = capture.Everything
)

// Commit has the folder at path, mounted or not, commit a version if it has changed. It returns the current one.
func Commit(ctx context.Context, s *store.Store, path string, haste Haste) (Version, error) {
	return on(ctx, s, path, func(r *repo.Repo, path string) (Version, error) { return adopt.Commit(ctx, r, path, haste) })
}

// Log returns the versions of the folder at path, the newest first. For a path in a folder, it returns those that have changed it.
func Log(ctx context.Context, s *store.Store, path string) ([]Version, error) {
	return on(ctx, s, "/", func(r *repo.Repo, _ string) ([]Version, error) { return adopt.Log(ctx, r, path) })
}

// Losses lists what has been removed or overwritten at or under path, the latest first.
func Losses(ctx context.Context, s *store.Store, path string) ([]Loss, error) {
	return on(ctx, s, "/", func(r *repo.Repo, _ string) ([]Loss, error) { return adopt.Losses(ctx, r, path) })
}

// Restore brings back path, which is a folder or lies in one, and need not exist.
// With options.To it needs only the store, which may be a copy.
func Restore(ctx context.Context, s *store.Store, path string, options RestoreOptions) (Restored, error) {
	return on(ctx, s, "/", func(r *repo.Repo, _ string) (Restored, error) { return adopt.Restore(ctx, r, path, options, nil) })
}
