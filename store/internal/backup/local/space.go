package local

import (
	"errors"
	"io/fs"
	"time"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

// Space is what a store takes on its disk.
type Space struct {
	// Total is what the limit applies to: packs, parity, outlines, the journal and the index.
	Total int64
	Packs map[pack.Name]Pack
}

// Pack is one that is on the disk.
type Pack struct {
	// Size includes the parity.
	Size int64
	// Arrived is when it was written or fetched, and Used that or its last read.
	Arrived, Used time.Time
	// WasEvicted says that it has come back from the backup.
	WasEvicted bool
}

// Measure lists a store's files.
func Measure(r *repo.Repo) (Space, error) {
	space := Space{Packs: map[pack.Name]Pack{}}
	for _, dir := range []string{pack.Dir, pack.ParityDir, pack.OutlineDir, link.UsedDir, journal.Dir, "."} {
		entries, err := r.Disk.List(dir)
		if err != nil {
			return space, err
		}
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && !info.IsDir() {
				space.add(dir, info)
			} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return space, err
			}
		}
	}
	return space, nil
}

func (s *Space) add(dir string, file fs.FileInfo) {
	s.Total += file.Size()
	var name pack.Name
	if name.UnmarshalText([]byte(file.Name())) != nil {
		return
	}
	p, isLocal := s.Packs[name]
	switch {
	case dir == pack.Dir:
		p = Pack{Size: file.Size(), Arrived: file.ModTime(), Used: file.ModTime()}
	case !isLocal:
		return
	case dir == pack.ParityDir:
		p.Size += file.Size()
	case dir == pack.OutlineDir:
		p.WasEvicted = true
	case file.ModTime().After(p.Used):
		p.Used = file.ModTime()
	}
	s.Packs[name] = p
}
