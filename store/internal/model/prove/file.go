package prove

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/safedelete"
	"tensorfs/store/internal/userfiles/volume"
)

// ErrDiffers occurs when a file has other bytes than the stored one.
var ErrDiffers = errors.New("differs from the stored file")

// File fails unless deleting a leased file would lose no byte, because it
// is entry i of stored. The proof stands for as long as the lease is intact.
//
// The caller keeps gc away, has read stored with a read.Checker, and has
// committed something that holds it. extent is the store's, and may be old.
func File(ctx context.Context, r *repo.Repo, extent *volume.Extent, stored *read.Listing, i int, lease *inuse.Lease) error {
	name := lease.File.Name()
	info, err := lease.File.Stat()
	if err != nil {
		return err
	}
	if err := extent.CheckFile(name, info); err != nil {
		return err
	}
	if err := checkLasting(r); err != nil {
		return err
	}
	if entry := stored.Entries[i]; !entry.IsFile() || entry.Size != info.Size() {
		return fmt.Errorf("%s %w", name, ErrDiffers)
	}
	checked := make(chan error, 1)
	go func() { checked <- checkStored(ctx, r, read.NewChecker(r), stored, i, func(int64) {}) }()
	id, err := safedelete.HashLeased(ctx, lease)
	checkErr := <-checked
	switch {
	case err != nil:
		return err
	case checkErr != nil:
		return checkErr
	case !lease.Intact():
		return safedelete.OpenedForWriting(name)
	case id != stored.Entries[i].ID:
		return fmt.Errorf("%s %w", name, ErrDiffers)
	}
	return nil
}

// checkStored reads all that can serve entry i: its chunks, and its warm copy.
func checkStored(ctx context.Context, r *repo.Repo, checker read.Checker, stored *read.Listing, i int, advance func(int64)) error {
	if err := checker.Check(ctx, stored, i, advance); err != nil {
		return err
	}
	err := warm.Check(r, stored.Entries[i])
	if errors.Is(err, chunks.ErrDamaged) {
		return fmt.Errorf("%w: adding the file again drops the copy", err)
	}
	return err
}

// checkLasting fails if a reboot would end the store. Its parts may be links to other disks.
func checkLasting(r *repo.Repo) error {
	for _, part := range []string{".", pack.Dir, journal.Dir} {
		if path := r.Disk.Path(part); volume.InMemory(path) {
			return fmt.Errorf("the store is in memory (%s), and will not outlast a reboot", path)
		}
	}
	return nil
}
