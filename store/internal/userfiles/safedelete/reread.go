package safedelete

import (
	"context"
	"path/filepath"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/userfiles/inuse"
	"tensorfs/store/internal/userfiles/walk"
)

// Written lists, in order, the files that are known to be open for writing.
func Written(files *walk.Tree) []string {
	return slices.DeleteFunc(slices.Clone(files.Paths()), func(path string) bool {
		return !inuse.HasWriter(filepath.Join(files.Dir(), path))
	})
}

// ReadAgain reports the files of read that now have other bytes. It reads only
// those that have a writer, or had one before, as Written then said: any other
// change shows in a file's times.
func ReadAgain(ctx context.Context, files *walk.Tree, before []string, read object.Snapshot) ([]*format.Damage, error) {
	written := map[string]bool{}
	for _, path := range slices.Concat(before, Written(files)) {
		written[path] = true
	}
	var changes []*format.Damage
	for _, entry := range read {
		if !written[entry.Path] {
			continue
		}
		f, err := files.Open(entry.Path)
		if err != nil {
			return nil, err
		}
		id, err := hashOf(ctx, f, entry.Size)
		if _ = f.Close(); err != nil {
			return nil, err
		}
		if id != entry.ID {
			changes = append(changes, walk.Changed(entry.Path))
		}
	}
	return changes, nil
}
