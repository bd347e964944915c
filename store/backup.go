package store

import (
	"context"
	"log/slog"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/backup/recovery"
	"tensorfs/store/internal/backup/upkeep"
	"tensorfs/store/internal/storage/chunks"
)

type (
	// BackupTarget is where SetBackup puts a backup: a URL, the Variables to open it with, and whether to TakeOver, even by Force.
	BackupTarget = upkeep.Target
	// BackedUp is the result of Backup: the bytes Copied, and those Evicted.
	BackedUp = upkeep.Updated
	// BackupStatus says whether a backup is Current and Healthy, and what is Local and Evicted.
	BackupStatus = upkeep.Status
	// VerifyBackupOptions adjusts VerifyBackup: a Sample, Repair and Progress.
	VerifyBackupOptions = upkeep.VerifyOptions
	// VerifiedBackup is the result of VerifyBackup.
	VerifiedBackup = upkeep.Verified
	// RecoverOptions adjusts Recover. At chooses an earlier moment.
	RecoverOptions = recovery.Options
	// Recovered is the result of Recover. Its Problems say what the backup has lost.
	Recovered = recovery.Recovered
)

var (
	// ErrNoBackup occurs when a store has none.
	ErrNoBackup = link.ErrNone
	// ErrUnreachable occurs when evicted data is needed, and the backup gives no answer.
	ErrUnreachable = chunks.ErrUnreachable
)

// SetBackup gives the store a backup, to which no other store may write. Backup then copies.
func (s *Store) SetBackup(ctx context.Context, target BackupTarget) error {
	return upkeep.SetUp(ctx, s.repo, target)
}

// SetMaxLocal limits the bytes that the store takes on its disk, or with 0 lifts the limit. Backup
// then evicts the least recently used data, of which the backup is the only copy until it is read.
func (s *Store) SetMaxLocal(limit int64) error { return upkeep.SetLimit(s.repo, limit) }

// Backup returns once the backup has all that the store has committed, and the store is as near its limit as it can be.
func (s *Store) Backup(ctx context.Context, progress Progress) (BackedUp, error) {
	return upkeep.Update(ctx, s.repo, upkeep.Options{Progress: progress})
}

// TendBackup does what Backup does whenever that is due, and makes way for reads of evicted data. It ends with ctx, or with
// ErrNoBackup. Once finish, which may be nil, is closed, it also ends when nothing is due or a try has failed.
func (s *Store) TendBackup(ctx context.Context, log *slog.Logger, finish <-chan struct{}) error {
	return upkeep.Tend(ctx, s.repo, log, finish)
}

// BackupNeedsTending reports whether Backup has work that no process is going to do.
func (s *Store) BackupNeedsTending() bool { return upkeep.NeedsTending(s.repo) }

// BackupStatus fails with ErrNoBackup if there is none. With ask, it waits a few seconds to learn whether the backup answers.
func (s *Store) BackupStatus(ctx context.Context, ask bool) (BackupStatus, error) {
	return upkeep.StatusOf(ctx, s.repo.Until(ctx), ask)
}

// VerifyBackup reads the backup, and checks it against its parity. Damage is part of the result, not an error.
func (s *Store) VerifyBackup(ctx context.Context, options VerifyBackupOptions) (VerifiedBackup, error) {
	return upkeep.Verify(ctx, s.repo, options)
}

// FetchAll brings back all that is evicted, and returns its size.
func (s *Store) FetchAll(ctx context.Context, progress Progress) (int64, error) {
	return upkeep.BringAll(ctx, s.repo, progress)
}

// StopBackup is FetchAll, after which the store forgets its backup. That stays as it is.
func (s *Store) StopBackup(ctx context.Context, progress Progress) (fetched int64, err error) {
	return upkeep.Stop(ctx, s.repo, progress)
}

// Pin fetches a REF, the models under a PREFIX/, or what lies under an absolute path
// in an adopted folder, and keeps that from being evicted. It returns the bytes fetched.
func (s *Store) Pin(ctx context.Context, pin string, progress Progress) (int64, error) {
	return upkeep.Pin(ctx, s.repo, pin, progress)
}

// Unpin undoes Pin.
func (s *Store) Unpin(pin string) error { return upkeep.Unpin(s.repo, pin) }

// Evicts reports whether the store has a limit, or may have evicted data.
func (s *Store) Evicts() bool { return s.repo.Backup.Evicts() }

// LocalShare returns how much of the stored bytes that a model's tree needs is on the store's disk, from 0 to 1. It asks the backup nothing.
func (s *Store) LocalShare(layout ID) (float64, error) {
	if !s.Evicts() {
		return 1, nil
	}
	share, err := local.ShareOfModel(s.repo, layout)
	return 1 - float64(share.Evicted)/float64(max(share.Stored, 1)), err
}

// Recover makes a store in dir from the backup at url. It fetches only what listings need, and
// reads fetch the rest. The store writes nothing to the backup until SetBackup takes that over.
func Recover(ctx context.Context, dir, url string, options RecoverOptions) (Recovered, error) {
	return recovery.Recover(ctx, dir, url, options, nil)
}
