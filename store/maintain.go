package store

import (
	"context"

	"tensorfs/store/internal/maintain/check"
	"tensorfs/store/internal/maintain/gc"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/remote/transfer"
)

type (
	// GCOptions adjusts GC: DryRun, DropSkipped and Progress.
	GCOptions = gc.Options
	// Collected is the result of GC: the bytes Freed, the packs Deleted and Rewritten, and the OldVersions dropped.
	Collected = gc.Collected

	// VerifyOptions adjusts Verify. Ref limits it to one version.
	VerifyOptions = check.VerifyOptions
	// Verified is the result of Verify.
	Verified = check.Verified
	// Damage is one thing that Verify found wrong, with its Cause and its Cure.
	Damage = check.Damage

	// Repaired is the result of Repair: what it has done, and what Verify finds afterwards.
	Repaired = check.Repaired

	// Reindexed is the result of Reindex. Its Problems say what was damaged, and what became
	// of it, and Incomplete that a version or a change is missing from the new index.
	Reindexed = check.Reindexed

	// Warmed counts the plain copies that Warm has ensured or DropWarm has removed.
	Warmed = warm.Copies
	// WarmFile is an open plain copy. Its ReadAt turns to the packs if the copy changes.
	WarmFile = warm.File
)

// GC drops the old versions of adopted folders, and frees what no name, catalogue item or
// open file needs. It waits for running adds. If it cannot find all that a version needs, it frees only what
// cannot be that version's, and returns ErrDamaged beside its result. It fails
// where there is no store.
func (s *Store) GC(ctx context.Context, options GCOptions) (result Collected, err error) {
	if err := s.MustExist(); err != nil {
		return result, err
	}
	return gc.Run(ctx, s.repo.Until(ctx), options)
}

// Verify reads every chunk and every whole file from the device, and checks their
// hashes and the packs' parity. Damage is part of the result, not an error.
func (s *Store) Verify(ctx context.Context, options VerifyOptions) (Verified, error) {
	return check.Verify(ctx, s.repo.Until(ctx), options)
}

// Repair cures what Verify finds, and gives parity to packs that have none. What
// parity cannot cure it fetches from the remote from, unless that is nil.
func (s *Store) Repair(ctx context.Context, from Remote, options VerifyOptions) (Repaired, error) {
	var fetch check.Fetch
	if from != nil {
		fetch = func(ctx context.Context, layouts []ID) (int64, error) {
			return transfer.Restore(ctx, s.repo.Until(ctx), from, layouts, options.Progress)
		}
	}
	return check.Repair(ctx, s.repo.Until(ctx), options, fetch)
}

// Reindex builds the index anew from the journal and the packs. It mends
// damaged records from the old index where it can. If a record is lost for
// good, every tree without a name gets one under "recovered/".
func (s *Store) Reindex() (result Reindexed, err error) { return check.Reindex(s.repo) }

// Warm keeps a plain copy of each file of a version, which a mount serves at
// the speed of the disk. OpenWarm opens such a copy.
func (s *Store) Warm(ctx context.Context, ref string, progress Progress) (result Warmed, err error) {
	return warm.Keep(ctx, s.repo.Until(ctx), ref, progress)
}

// DropWarm removes the plain copies of a version's files. Readers that have one open keep it.
func (s *Store) DropWarm(ref string) (result Warmed, err error) {
	tree, err := s.shown.ResolveTree(ref)
	if err != nil {
		return result, err
	}
	return warm.Drop(s.repo, tree.Entries)
}

// WarmCopy returns the path of the plain copy of a file, or "" if there is none
// or OpenWarm has found it damaged. It does not check the copy.
func (s *Store) WarmCopy(file ID, size int64) string { return warm.Path(s.repo, file, size) }

// OpenWarm opens the plain copy of stored, the file with the given ID. Closing
// the result closes stored. It fails with fs.ErrNotExist if there is no sound copy.
//
// The first call in a process reads the whole copy to check it, and so does the
// first after the copy has changed. Damage is logged.
func (s *Store) OpenWarm(file ID, stored *File) (*WarmFile, error) {
	return warm.Open(s.repo, file, stored.file)
}
