package warm

import (
	"context"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/repo"
)

// Hear does what Tend does for one load, on a disk of the given size that holds nothing but the copies.
func Hear(ctx context.Context, r *repo.Repo, load read.Load, diskSize int64) error {
	return onDisk(r, diskSize).hear(ctx, load)
}

// Trim does what Tend does between loads, while old versions hold so much.
func Trim(r *repo.Repo, diskSize, held int64) error {
	a := onDisk(r, diskSize)
	a.held = func(int64) (int64, error) { return held, nil }
	_, _, err := a.trim(0, noneIsDead, false)
	return err
}

func onDisk(r *repo.Repo, size int64) *auto {
	a := newAuto(r)
	a.free = func() int64 {
		all, _ := a.list()
		return size - sizeOf(all)
	}
	return a
}
