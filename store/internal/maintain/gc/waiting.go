package gc

import (
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"time"

	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
)

// wait is how long a program that copies the store may take to get to a pack that it has listed.
const wait = 6 * time.Hour

// waitingList has the packs that were not needed when last looked at, the oldest first.
// It only ever delays a deletion: a walk decides whether there is one.
type waitingList []waitingPack

type waitingPack struct {
	Name pack.Name `json:"name"`
	// Size includes the parity.
	Size int64 `json:"size"`
	// Since is the same for all packs that one run has retired.
	Since time.Time `json:"since"`
	// isRewritten is set for those that this run has rewritten.
	isRewritten bool
}

// Waiting returns the size of the packs that wait to be deleted, and when the first are due. Both are zero if none waits.
func Waiting(r *repo.Repo) (bytes int64, due time.Time, err error) {
	list, err := readWaiting(r)
	if len(list) == 0 {
		return 0, time.Time{}, err
	}
	return list.size(), list[0].Since.Add(wait), nil
}

func readWaiting(r *repo.Repo) (list waitingList, err error) {
	text, err := r.Disk.ReadFile(repo.WaitingFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if json.Unmarshal(text, &list) != nil {
		return nil, nil // its packs start to wait anew
	}
	return list, nil
}

// write needs no room for an empty list.
func (l waitingList) write(r *repo.Repo) error {
	if len(l) == 0 {
		if err := r.Disk.Remove(repo.WaitingFile); !disk.IsFull(err) {
			return err
		}
		return nil // the next run finds that its packs are gone
	}
	const temp = repo.WaitingFile + ".next"
	if err := r.Disk.Remove(temp); err != nil {
		return err
	}
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return r.Disk.WriteFile(repo.WaitingFile, temp, text)
}

func (l waitingList) size() (size int64) {
	for _, p := range l {
		size += p.Size
	}
	return size
}

// add leaves those that wait already as they are.
func (l *waitingList) add(packs []packUse, now time.Time) {
	waits := map[pack.Name]bool{}
	for _, p := range *l {
		waits[p.Name] = true
	}
	for _, use := range packs {
		if !waits[use.name] {
			*l = append(*l, waitingPack{use.name, use.size + use.parity, now, use.isRewritten})
		}
	}
}

func (l *waitingList) keepOnly(packs []packUse) {
	stays := map[pack.Name]bool{}
	for _, use := range packs {
		stays[use.name] = true
	}
	*l = slices.DeleteFunc(*l, func(p waitingPack) bool { return !stays[p.Name] })
}

// leaving returns the start of the list that is due or does not fit in room.
// If the clock has been set far back, the packs do not wait for it.
func (l waitingList) leaving(now time.Time, room int64) waitingList {
	left := l.size()
	for i, p := range l {
		isFirstOfRun := i == 0 || !p.Since.Equal(l[i-1].Since)
		if isFirstOfRun && room > 0 && left <= room && now.Sub(p.Since).Abs() < wait {
			return l[:i]
		}
		left -= p.Size
	}
	return l
}
