package usage

import (
	"errors"
	"io/fs"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// stampedDirs have the files that a measurement counts. Those never change in place.
var stampedDirs = [...]string{journal.Dir, pack.Dir, pack.ParityDir, pack.OutlineDir, repo.WarmDir, repo.AutoWarmDir}

// stamp has the time at which each of them last got or lost a file. gc and warm do that without a record.
type stamp [len(stampedDirs)]int64

func stampOf(r *repo.Repo) (s stamp, _ error) {
	for i, dir := range stampedDirs {
		if info, err := r.Disk.Stat(dir); err == nil {
			s[i] = info.ModTime().UnixNano()
		} else if !errors.Is(err, fs.ErrNotExist) {
			return s, err
		}
	}
	return s, nil
}

// HaveFilesChanged reports whether a store has got or lost files since it was measured.
func HaveFilesChanged(r *repo.Repo, since *Measurement) (bool, error) {
	now, err := stampOf(r)
	return now != since.stamp, err
}
