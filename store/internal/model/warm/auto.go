package warm

import (
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/volume"
)

// A file that has been loaded has an empty file with this suffix, whose time is that of the last load.
const loadedSuffix = ".loaded"

// auto decides which automatic copies stay. They are a cache, so any process may remove one at any time.
type auto struct {
	repo *repo.Repo
	// free returns the free space of the store's disk.
	free func() int64
	held Held
}

// Held returns the most that the old versions of adopted folders hold. It need be exact only above limit.
type Held func(limit int64) (int64, error)

// newAuto leaves old versions out of account.
func newAuto(r *repo.Repo) *auto {
	return &auto{r, func() int64 { return volume.Free(r.Dir()) }, func(int64) (int64, error) { return 0, nil }}
}

// loaded is a file that has been loaded. Its size is zero unless it has a copy.
type loaded struct {
	file object.ID
	last time.Time
	size int64
}

func (l loaded) isRecent() bool { return time.Since(l.last) < history.Keep }

// list returns the last loaded first.
func (a *auto) list() (all []loaded, err error) {
	entries, err := a.repo.Disk.List(repo.AutoWarmDir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		var file object.ID
		name, isTime := strings.CutSuffix(entry.Name(), loadedSuffix)
		if file.UnmarshalText([]byte(name)) != nil {
			continue // not ours to judge
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		if len(all) == 0 || all[len(all)-1].file != file { // the two names are neighbours
			all = append(all, loaded{file: file})
		}
		if l := &all[len(all)-1]; isTime {
			l.last = info.ModTime()
		} else {
			l.size = info.Size()
		}
	}
	slices.SortFunc(all, func(a, b loaded) int { return b.last.Compare(a.last) })
	return all, nil
}

// fits reports whether copies of the given size fit in what old versions leave of their room. onDisk is what copies take now.
func (a *auto) fits(size, onDisk int64) (bool, error) {
	left := history.Room(a.free()+onDisk-size) - size
	if left < 0 {
		return false, nil
	}
	held, err := a.held(left)
	return err == nil && held <= left, err
}

func sizeOf(all []loaded) (size int64) {
	for _, l := range all {
		size += l.size
	}
	return size
}

// trim removes the copies that do not fit beside extra bytes, the least recently used first, and forgets
// the files that are dead or were not loaded for a week. It returns the size of what goes and of what stays.
func (a *auto) trim(extra int64, isDead func(object.ID) (bool, error), dryRun bool) (freed, kept int64, err error) {
	all, err := a.list()
	if err != nil {
		return 0, 0, err
	}
	onDisk := sizeOf(all)
	for _, l := range all {
		dead, err := isDead(l.file)
		stays := !dead && l.isRecent()
		goes := []string{read.AutoWarmPath(l.file)}
		if !stays {
			goes = append(goes, read.AutoWarmPath(l.file)+loadedSuffix)
		} else if l.size > 0 && err == nil {
			stays, err = a.fits(extra+kept+l.size, onDisk)
		}
		if err != nil {
			return freed, kept, err
		} else if stays {
			kept += l.size
			continue
		}
		if dryRun {
			goes = nil
		}
		for _, path := range goes {
			if err := a.repo.Disk.Remove(path); err != nil {
				return freed, kept, err
			}
		}
		freed += l.size
	}
	return freed, kept, nil
}

func noneIsDead(object.ID) (bool, error) { return false, nil }

// AutomaticSize returns what MakeRoom can free.
func AutomaticSize(r *repo.Repo) int64 {
	all, _ := newAuto(r).list() // what cannot be listed is not counted on
	return sizeOf(all)
}

// MakeRoom removes the automatic copies if the store's disk has less than so much free. No mount may be there to do that.
func MakeRoom(r *repo.Repo, need int64) {
	if need > volume.Free(r.Dir()) {
		_ = r.Disk.Remove(repo.AutoWarmDir) // the command finds out whether it fits
	}
}
