package store

import (
	"context"

	"tensorfs/store/internal/hubcache"
	"tensorfs/store/internal/ingest"
)

type (
	// AddOptions adjusts Add: the Name, the Base to store deltas against, globs
	// to Exclude, Force and Progress. The zero value is ready to use.
	AddOptions = ingest.Options
	// Added is the result of Add: the Version, and what storing it took.
	Added = ingest.Added
	// Imported is the result of AddHubCache: what was Added and what Skipped.
	Imported = ingest.Imported
)

// Add stores a directory, or one file, as the current version of a name.
// It refuses a damaged model with ErrRefused.
func (s *Store) Add(ctx context.Context, path string, options AddOptions) (Added, error) {
	return ingest.Add(ctx, s.repo.Until(ctx), s.shown, path, options)
}

// IsHubCache reports whether path is a Hugging Face cache, the directory above
// one, or one repository in one.
func IsHubCache(path string) bool { return hubcache.Is(path) }

// AddHubCache adds each model repository of a Hugging Face cache under its own
// name. Every revision becomes a version, and the one of refs/main is current.
// A revision keeps the files that an earlier import had of its commit.
// options.Name is allowed only for a single repository.
func (s *Store) AddHubCache(ctx context.Context, path string, options AddOptions) (Imported, error) {
	return ingest.AddHubCache(ctx, s.repo.Until(ctx), s.shown, path, options)
}
