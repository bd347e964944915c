package gc

import (
	"context"
	"time"

	"tensorfs/store/internal/storage/repo"
)

// ReclaimOptions adjusts Reclaim.
type ReclaimOptions struct {
	// Room is how many bytes the packs that wait to be deleted may take. With 0, none waits.
	Room int64
}

// Reclaim frees what only the private trees that nothing holds have needed.
// Any other tree that has been removed can still be brought back.
func Reclaim(ctx context.Context, r *repo.Repo, _ ReclaimOptions) (Collected, error) {
	return (&collector{repo: r, keepRemoved: true}).run(ctx)
}

// Waiting returns the size of the packs that wait to be deleted, and when the first are due. Both are zero if none waits.
func Waiting(*repo.Repo) (bytes int64, due time.Time, err error) { return 0, time.Time{}, nil }
