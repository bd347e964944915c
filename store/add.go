package store

import (
	"context"
	"iter"

	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/move"
	"tensorfs/store/internal/userfiles/hfcache"
	"tensorfs/store/internal/userfiles/safedelete"
)

type (
	// AddOptions adjusts Add: the Name, the Base to store deltas against, globs
	// to Exclude, FollowLinks, Force, DryRun, Progress and, for a move, DropXattrs.
	// The zero value is ready to use.
	AddOptions = add.Options
	// Added is the result of Add: the Version, and what storing it took.
	Added = add.Added
	// Imported is the result of AddHubCache: what was Added, what Skipped, and Notices.
	Imported = add.Imported
	// PathError is the Err that AddEach or MoveEach had with one Path.
	PathError = add.PathError

	// Moved is the result of Move: what was Added, and what Deleted.
	Moved = move.Moved
	// MovedCache is the result of MoveHubCache. What is Skipped is still in the cache.
	MovedCache = move.MovedCache
	// Deleted counts the files and links that a move has deleted, and the bytes of the files.
	Deleted = safedelete.Deleted
)

// ErrNotProved occurs when Move deletes nothing, because its proof fails or leaves a doubt.
var ErrNotProved = move.ErrNotProved

// Add stores a directory, or one file, as the current version of a name.
// It refuses a damaged model with ErrRefused.
func (s *Store) Add(ctx context.Context, path string, options AddOptions) (Added, error) {
	return add.Path(ctx, s.repo.Until(ctx), s.shown, path, options)
}

// AddEach adds each path as a model named PARENT/DIR, the steps of a run in the
// order of their numbers, and yields each result. It goes on after a PathError.
func (s *Store) AddEach(ctx context.Context, paths []string, options AddOptions) iter.Seq2[Added, error] {
	return add.Paths(ctx, s.repo.Until(ctx), s.shown, paths, options)
}

// IsHubCache reports whether path is a Hugging Face cache, the directory above
// one, or one repository in one.
func IsHubCache(path string) bool { return hfcache.Is(path) }

// AddHubCache adds each model repository of a Hugging Face cache under its own
// name. Every revision becomes a version, and the one of refs/main is current,
// unless it has only a part of a model that another revision has whole.
// A revision keeps the files that an earlier import had of its commit.
// options.Name is allowed only for a single repository.
func (s *Store) AddHubCache(ctx context.Context, path string, options AddOptions) (Imported, error) {
	return add.HFCache(ctx, s.repo.Until(ctx), s.shown, path, options)
}

func (s *Store) mover(options AddOptions) move.Mover {
	return move.Mover{Repo: s.repo, Shown: s.shown, Options: options}
}

// Move is Add, and then deletes the files and links that it can prove the store
// to hold, as DiffPath would: all of them or none. What Add left out stays, and
// so do the targets of links. With an error it still returns what it has added.
//
// After an interruption, Move finishes the deletion and adds no version.
// With DryRun it proves and deletes nothing.
func (s *Store) Move(ctx context.Context, path string, options AddOptions) (Moved, error) {
	return s.mover(options).Path(ctx, path)
}

// MoveEach is AddEach, and deletes each path as Move does before it adds the next.
func (s *Store) MoveEach(ctx context.Context, paths []string, options AddOptions) iter.Seq2[Moved, error] {
	return s.mover(options).Each(ctx, paths)
}

// MoveHubCache is AddHubCache, and deletes each model from the cache before it
// adds the next. One that cannot be added or proved stays whole.
func (s *Store) MoveHubCache(ctx context.Context, path string, options AddOptions) (MovedCache, error) {
	return s.mover(options).HFCache(ctx, path)
}

// WasHubCache is IsHubCache, and also true of a cache whose models have all been moved.
func WasHubCache(path string) bool { return hfcache.WasOne(path) }
