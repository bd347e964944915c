//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/backup/fetch"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
)

// evictedOf measures a folder's absorbed files, if the store evicts.
func evictedOf(r *repo.Repo, folderID string) (local.Share, error) {
	if !r.Backup.Evicts() {
		return local.Share{}, nil
	}
	items, err := listItems(r, folderID)
	if err != nil {
		return local.Share{}, err
	}
	var layouts []object.Key
	for _, item := range items {
		layouts = append(layouts, object.LayoutKey(item.layout))
	}
	return local.ShareOf(r, layouts...)
}

// fetchEvicted brings back what a release will read. Until done is called, nothing is evicted.
func fetchEvicted(ctx context.Context, r *repo.Repo, path, folderID string, report progress.Func) (done func(), err error) {
	if !r.Backup.Evicts() {
		return func() {}, nil
	}
	unlock, err := r.LockBackup()
	if err != nil {
		return nil, err
	}
	share, err := evictedOf(r, folderID)
	if err == nil {
		_, err = local.Bring(ctx, r, share.Packs, report)
	}
	if errors.Is(err, fetch.ErrNotKept) { // the files may still fit, and are then read straight from the backup
		err = r.Backup.Reach()
	}
	if err != nil && !errors.Is(err, local.ErrLost) { // those files become problems, like any damaged ones
		unlock()
		return nil, fmt.Errorf("%s has evicted files, and %w; nothing was changed", path, err)
	}
	return unlock, nil
}
