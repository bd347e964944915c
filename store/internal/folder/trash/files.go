//go:build linux

package trash

import (
	"slices"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// DropHolders drops the newest old version of a folder that has one of these absorbed files, and all before it.
func DropHolders(r *repo.Repo, folderID string, trees []object.ID) error {
	versions, err := history.Versions(r.Latest, folderID)
	if err != nil {
		return err
	}
	pages, load := history.NewPages(), r.NewCached().Load
	for i := 1; i < len(versions); i++ {
		changes, err := pages.Between(load, versions[i], versions[i-1], history.Top)
		if err != nil && !chunks.IsLost(err) {
			return err
		}
		if !slices.ContainsFunc(changes, func(c history.Change) bool { return c.Before != nil && slices.Contains(trees, c.Before.Tree) }) {
			continue
		}
		return history.Drop(r, versions[i:])
	}
	return nil
}
