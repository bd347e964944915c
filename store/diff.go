package store

import (
	"context"
	"fmt"

	"tensorfs/store/internal/model/diff"
	"tensorfs/store/internal/model/prove"
)

type (
	// Difference is how a second model differs from a first, in its Tensors and its Files.
	Difference = diff.Difference
	// TensorChange is what became of one tensor.
	TensorChange = diff.TensorChange
	// FloatChange measures a change of values.
	FloatChange = diff.FloatChange
	// FileChange is what became of one path.
	FileChange = diff.FileChange
	// Change is how a tensor or a file differs between two models.
	Change = diff.Change

	// DiffOptions adjusts DiffPath: the globs that Add was told to Exclude, FollowLinks,
	// DropXattrs, AssumeNoWriters and Progress.
	DiffOptions = prove.Options
	// Proof is the result of DiffPath. Held says whether the path may be deleted.
	Proof = prove.Proof
	// CacheProof is the result of DiffHubCache.
	CacheProof = prove.CacheProof
	// RevisionProof is the Proof of one revision in a cache.
	RevisionProof = prove.RevisionProof
)

// The changes. A Renamed tensor has the same bytes under another name.
const (
	ChangeAdded   = diff.ChangeAdded
	ChangeRemoved = diff.ChangeRemoved
	ChangeRenamed = diff.ChangeRenamed
	ChangeChanged = diff.ChangeChanged
	ChangeShared  = diff.ChangeShared
)

// Diff compares two versions.
func (s *Store) Diff(ctx context.Context, refA, refB string) (Difference, error) {
	return diff.Versions(ctx, s.shown, refA, refB)
}

// DiffPath reads every byte under path, and the same files from the store's
// device, to tell whether path may be deleted. What Add skips is not held, nor
// is a file that has extended attributes or may have a writer, nor anything by a
// store in memory. It fails if path changes meanwhile, or overlaps the store.
func (s *Store) DiffPath(ctx context.Context, ref, path string, options DiffOptions) (proof Proof, err error) {
	if version, err := s.Resolve(ref); err == nil && version.Folder != "" {
		return proof, fmt.Errorf("%q goes with its files in %s, so it cannot prove that a path may be deleted: `tensorfs tag` gives it a name that stays", ref, version.Folder)
	}
	return prove.Path(ctx, s.repo.Until(ctx), ref, path, options)
}

// DiffHubCache is DiffPath for a whole Hugging Face cache: each revision must be
// held by the version that has its name and commit.
func (s *Store) DiffHubCache(ctx context.Context, path string, options DiffOptions) (CacheProof, error) {
	return prove.HFCache(ctx, s.repo, path, options)
}
