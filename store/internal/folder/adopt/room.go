//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/folder/trash"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/userfiles/volume"
)

var errNoRoom = fmt.Errorf("the store has too little room for it (%w)", unix.ENOSPC)

// floorFor returns the free space of the store's disk at which absorbing a file gives up.
func (f *Folder) floorFor(size int64) int64 {
	free, total := volume.Space(f.repo.Dir())
	// The disk must not fill up under a program that is saving a checkpoint.
	floor := min(free/16, 1<<30)
	if f.sameDisk {
		return floor
	}
	// Another disk gets nothing back, and keeps a twentieth even when all that is under way has been written.
	const underWay, lists = 64 << 20, 1 << 20
	return max(floor, total/20+min(size+size/32, underWay)+lists)
}

// roomNeeded says how much to free on the store's disk so that files of these sizes surely fit.
func (f *Folder) roomNeeded(sizes []int64) int64 {
	var sum, largest int64
	for _, size := range sizes {
		sum, largest = sum+size, max(largest, size)
	}
	if sum == 0 {
		return 0
	}
	need := sum + sum/32 + f.floorFor(largest)
	if f.sameDisk { // each file makes room for the next
		need = largest + largest/8
	}
	return max(need-volume.Free(f.repo.Dir()), 1<<20)
}

// retryForRoom gives the files that did not fit another chance, if the disk has gained a good part of their size
// or if freed says that the folder has given space back. For the latter they get only one chance a minute.
func (f *Folder) retryForRoom(freed bool) {
	free := volume.Free(f.repo.Dir())
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, s := range f.failures {
		if errors.Is(s.cause, errNoRoom) && (free >= s.enough || freed && time.Until(s.retry) < longPause-time.Minute) {
			f.failures[id] = failure{cause: errHasRoom, ctime: s.ctime, retry: time.Now()}
			signal(f.written)
		}
	}
}

// checkRoomIfMounted runs before unmounting, so that a folder whose files do not fit stays mounted.
func checkRoomIfMounted(ctx context.Context, r *repo.Repo, path, folderID string) error {
	status, err := askMount(path)
	if err != nil {
		return ctx.Err() // the check is made again beneath the mount
	}
	status.ID, status.Path = folderID, path
	return status.checkRoom(r)
}

// checkRoom fails if the folder's absorbed files would not fit as plain ones.
func (s Status) checkRoom(r *repo.Repo) error {
	items, err := listItems(r, s.ID)
	if err != nil {
		return err
	}
	for _, missing := range s.Missing {
		delete(items, missing.Record)
	}
	return checkRoom(r, s.Path, s.ID, slices.Collect(maps.Values(items)))
}

// checkRoom counts on the space that a store on the same disk gives back file by file.
func checkRoom(r *repo.Repo, path, folderID string, files []*fileState) error {
	var need, largest int64
	for _, file := range files {
		need, largest = need+file.room, max(largest, file.room)
	}
	free := volume.Free(path)
	if need > free && volume.SameFileSystem(path, r.Dir()) {
		free += warm.AutomaticSize(r)
		freed, err := exclusive(r, folderID, files)
		if err != nil {
			return err
		}
		need = min(need, max(need-freed, 0)+largest)
	}
	if need > free {
		return fmt.Errorf("the plain files of %s need %s, and its disk has %s free; nothing was changed: make room, or remove some of them",
			path, humanize.IBytes(uint64(need)), humanize.IBytes(uint64(free)))
	}
	return nil
}

// exclusive returns the space in the store that only files, and the versions of their folder, need.
func exclusive(r *repo.Repo, folderID string, files []*fileState) (size int64, err error) {
	ours := map[object.ID]int{}
	for _, file := range files {
		ours[file.layout]++
	}
	var layouts []object.ID
	err = r.WithoutGC(func() error {
		meter, err := trash.NewMeter(r, func(hold tables.Hold) bool {
			kind, key := hold.Item()
			isOurs := kind != stub.FileKind && strings.HasPrefix(kind, stub.Kinds) && strings.HasPrefix(key, folderID+"/")
			if kind == stub.FileKind && ours[hold.Layout] > 0 {
				ours[hold.Layout]--
				isOurs = true
			}
			if isOurs {
				layouts = append(layouts, hold.Layout)
			}
			return isOurs
		})
		if err == nil {
			size, err = meter.Add(layouts...)
		}
		return err
	})
	return size, err
}
