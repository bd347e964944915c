//go:build linux

package main

import (
	"context"
	"slices"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/realpath"
)

// commitRemovals takes what has just been removed out of the current versions of the store's
// mounted folders. One that fails does not stop gc, which may be the cure for a full disk.
func commitRemovals(ctx context.Context, s *store.Store) error {
	folders, err := folder.List(s)
	if len(folders) == 0 {
		return err
	}
	mounts, err := fusefs.Mounts()
	if err != nil {
		return err
	}
	for _, adopted := range folders {
		serves := func(m fusefs.Mounted) bool {
			return m.Dir == adopted.Path && m.Store == realpath.Key(s.Dir()) && m.Folder && !m.Dead && !m.Stopped
		}
		if adopted.Released || !slices.ContainsFunc(mounts, serves) {
			continue
		}
		if _, err := folder.Commit(ctx, s, adopted.Path, folder.Removals); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			warn(err.Error() + "; what has just been removed there may stay until the next gc")
		}
	}
	return nil
}
