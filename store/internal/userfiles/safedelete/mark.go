package safedelete

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/userfiles/walk"
)

// MarkIn returns the path of a directory's mark.
func MarkIn(dir string) string { return filepath.Join(dir, walk.MovingMark) }

// IsMarked reports whether a deletion in dir has begun and not ended.
func IsMarked(dir string) bool {
	info, err := os.Lstat(MarkIn(dir))
	return err == nil && info.Mode().IsRegular() && info.Size() == 0
}

// DeleteIn is Delete for names that together make up dir. For as long as only
// some are gone, dir has a mark, so that nobody takes the rest for the whole.
func (d Deleter) DeleteIn(ctx context.Context, dir string, names []Name) (Deleted, error) {
	wasMarked := IsMarked(dir)
	var deleted Deleted
	err := d.mark(dir)
	if err == nil {
		deleted, err = d.Delete(ctx, names)
	}
	if isPartial := err != nil && (wasMarked || deleted.Files > 0); isPartial || !IsMarked(dir) {
		return deleted, err
	}
	return deleted, errors.Join(err, d.unmark(dir))
}

func (d Deleter) unmark(dir string) error {
	if err := d.unlink(MarkIn(dir)); err != nil {
		return err
	}
	return d.disk().Sync(dir)
}

func (d Deleter) mark(dir string) error {
	if !IsMarked(dir) {
		if err := d.disk().Announce(disk.Op{Verb: disk.Create, Path: MarkIn(dir)}); err != nil {
			return err
		}
		file, err := os.OpenFile(MarkIn(dir), os.O_RDONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if err != nil {
			return err
		}
		_ = file.Close() // nothing was written
	}
	return d.disk().Sync(dir)
}
