package store

import (
	"context"

	"tensorfs/store/internal/compare"
)

type (
	// Difference is how a second model differs from a first, in its Tensors and its Files.
	Difference = compare.Difference
	// TensorChange is what became of one tensor.
	TensorChange = compare.TensorChange
	// FloatChange measures a change of values.
	FloatChange = compare.FloatChange
	// FileChange is what became of one path.
	FileChange = compare.FileChange
	// Change is how a tensor or a file differs between two models.
	Change = compare.Change

	// DiffOptions adjusts DiffPath: the globs that Add was told to Exclude, FollowLinks,
	// DropXattrs, AssumeNoWriters and Progress.
	DiffOptions = compare.Options
	// Proof is the result of DiffPath. Held says whether the path may be deleted.
	Proof = compare.Proof
	// CacheProof is the result of DiffHubCache.
	CacheProof = compare.CacheProof
	// RevisionProof is the Proof of one revision in a cache.
	RevisionProof = compare.RevisionProof
)

// The changes. A Renamed tensor has the same bytes under another name.
const (
	ChangeAdded   = compare.ChangeAdded
	ChangeRemoved = compare.ChangeRemoved
	ChangeRenamed = compare.ChangeRenamed
	ChangeChanged = compare.ChangeChanged
	ChangeShared  = compare.ChangeShared
)

// Diff compares two versions.
func (s *Store) Diff(ctx context.Context, refA, refB string) (Difference, error) {
	return compare.Diff(ctx, s.shown, refA, refB)
}

// DiffPath reads every byte under path, and the same files from the store's
// device, to tell whether path may be deleted. What Add skips is not held, nor
// is a file that has extended attributes or may have a writer, nor anything by a
// store in memory. It fails if path changes meanwhile, or overlaps the store.
func (s *Store) DiffPath(ctx context.Context, ref, path string, options DiffOptions) (proof Proof, err error) {
	return compare.Prove(ctx, s.repo.Until(ctx), ref, path, options)
}

// DiffHubCache is DiffPath for a whole Hugging Face cache: each revision must be
// held by the version that has its name and commit.
func (s *Store) DiffHubCache(ctx context.Context, path string, options DiffOptions) (CacheProof, error) {
	return compare.ProveHubCache(ctx, s.repo, path, options)
}
