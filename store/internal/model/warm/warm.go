// Package warm keeps plain copies of stored files, which a mount serves at the speed of the disk:
// those that a user asks for, and automatic ones of quantized files that are loaded again and again.
package warm

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/zeebo/blake3"

	"tensorfs/store/atomicfile"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
)

// Copies counts plain copies.
type Copies struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

func (c *Copies) count(entry object.Entry) {
	c.Files++
	c.Bytes += entry.Size
}

// Keep makes sure that each file of a version has a sound copy.
func Keep(ctx context.Context, r *repo.Repo, ref string, report progress.Func) (kept Copies, err error) {
	own := names.Shown(r)
	if _, err := own.Resolve(ref); err != nil { // before a store is created for nothing
		return kept, err
	}
	unlock, err := r.LockToWrite()
	if err != nil {
		return kept, err
	}
	defer unlock()
	t, err := own.ResolveTree(ref)
	if err != nil {
		return kept, err
	}
	if err := r.Disk.Mkdir(repo.WarmDir); err != nil {
		return kept, err
	}
	advance := progress.Counter(report, t.Summary().Size)
	for i, entry := range t.Entries {
		if entry.Size == 0 {
			continue
		}
		if Path(r, entry.ID, entry.Size) != "" && Check(r, entry) == nil {
			advance(entry.Size)
		} else if err := Write(ctx, r, t.Listing, i, advance); err != nil {
			return kept, fmt.Errorf("%s: %w", entry.Path, err)
		}
		if err := r.Disk.Remove(read.AutoWarmPath(entry.ID)); err != nil {
			return kept, err
		}
		kept.count(entry)
	}
	if err := r.Disk.Sync(repo.WarmDir); err != nil {
		return kept, err
	}
	return kept, r.Disk.Sync(".")
}

// Write makes the copy of entry i, in place of any other. The caller keeps gc away.
func Write(ctx context.Context, r *repo.Repo, l *read.Listing, i int, advance func(int64)) error {
	staging, err := r.NewStaging()
	if err != nil {
		return err
	}
	defer staging.Close()
	id := l.Entries[i].ID
	scrubber := pack.NewScrubber(r.Disk)
	defer scrubber.LogCorrections()
	return atomicfile.Write(r.Disk, read.WarmPath(id), staging.Dir+"/"+id.String(), func(file *disk.File) error {
		return read.CheckerThrough(r, scrubber).Copy(ctx, file, l, i, advance)
	})
}

// Check fails with ErrDamaged if a file has a copy that is not on the device as it should be.
func Check(r *repo.Repo, entry object.Entry) error {
	file, err := r.Disk.OpenOnDevice(read.WarmPath(entry.ID))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	hash := blake3.New()
	if _, err := file.WriteTo(hash); err != nil {
		return fmt.Errorf("its warm copy is %w (%w)", chunks.ErrDamaged, err)
	}
	if object.ID(hash.Sum(nil)) != entry.ID {
		return fmt.Errorf("its warm copy is %w", chunks.ErrDamaged)
	}
	return nil
}

// Drop removes the copies of a snapshot's files. Readers that have one open keep it.
func Drop(r *repo.Repo, entries object.Snapshot) (dropped Copies, err error) {
	for _, entry := range entries {
		for _, path := range []string{read.WarmPath(entry.ID), read.AutoWarmPath(entry.ID)} {
			exists, err := r.Disk.Exists(path)
			if exists {
				dropped.count(entry)
				err = r.Disk.Remove(path)
			}
			if err != nil {
				return dropped, err
			}
		}
	}
	return dropped, nil
}

// Path returns the full path of a file's copy, or "" if there is none or Open has found it damaged.
func Path(r *repo.Repo, file object.ID, size int64) string {
	path := r.Disk.Path(read.WarmPath(file))
	if info, err := r.Disk.Stat(read.WarmPath(file)); err != nil || info.Size() != size || isKnownDamaged(path) {
		return ""
	}
	return path
}

// Collect removes the copies of files that no live snapshot has, and the automatic ones that are due. It returns their size.
func Collect(r *repo.Repo, isLive func(object.Key) bool, dryRun bool) (freed int64, err error) {
	isDead := func(file object.ID) (bool, error) {
		needed, err := isNeeded(r, file, isLive)
		return !needed && err == nil, err
	}
	if freed, _, err = newAuto(r).trim(0, isDead, dryRun); err != nil {
		return freed, err
	}
	entries, err := r.Disk.List(repo.WarmDir)
	if err != nil {
		return freed, err
	}
	for _, entry := range entries {
		var file object.ID
		if file.UnmarshalText([]byte(entry.Name())) != nil {
			continue // not ours to judge
		}
		if dead, err := isDead(file); err != nil {
			return freed, err
		} else if !dead {
			continue
		}
		size, err := r.Disk.SizeOf(read.WarmPath(file))
		if err == nil && !dryRun {
			err = r.Disk.Remove(read.WarmPath(file))
		}
		if err != nil {
			return freed, err
		}
		freed += size
	}
	return freed, nil
}

func isNeeded(r *repo.Repo, file object.ID, isLive func(object.Key) bool) (bool, error) {
	for snapshot, err := range r.Indexed.Parents(file, object.KindSnapshot) {
		if err != nil {
			return false, err
		}
		if isLive(object.SnapshotKey(snapshot)) {
			return true, nil
		}
	}
	return false, nil
}

// DropDamaged removes the copies of entries that have wrong bytes,
// and returns those entries.
func DropDamaged(r *repo.Repo, entries object.Snapshot) (dropped object.Snapshot, err error) {
	if exists, err := r.Disk.Exists(repo.WarmDir); !exists {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsFile() {
			continue
		}
		if err := Check(r, entry); errors.Is(err, chunks.ErrDamaged) {
			dropped = append(dropped, entry)
		} else if err != nil {
			return nil, err
		}
	}
	if len(dropped) == 0 {
		return nil, nil
	}
	if _, err := Drop(r, dropped); err != nil {
		return nil, err
	}
	return dropped, r.Disk.Sync(repo.WarmDir)
}
