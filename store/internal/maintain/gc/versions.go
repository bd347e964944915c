package gc

import (
	"fmt"
	"slices"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
)

// The removals in one record start with what fits a block, which a full disk has in reserve, and then double.
const fewestRemovals, mostRemovals = 32, 4096

// versionsToDrop lists the old versions. It spares a folder's newest whole one, which is old in a copy of the store that has missed a pack.
func (c *collector) versionsToDrop() (drop []history.Old, err error) {
	old, err := history.OldVersions(c.repo.Latest)
	if err != nil {
		return nil, err
	}
	whole, hasWhole := chunks.NewWholeness(c.repo.Disk, c.repo.Indexed), map[string]bool{}
	for _, version := range old {
		isSpared := false
		if !hasWhole[version.Folder] {
			hasWhole[version.Folder], err = whole.Of(version.Next.Layout)
		}
		if !hasWhole[version.Folder] && err == nil {
			isSpared, err = whole.Of(version.Layout)
		}
		if err != nil {
			return nil, err
		} else if !isSpared {
			drop = append(drop, version)
		}
	}
	return drop, nil
}

// dropOldVersions drops the oldest first, as what a newer one has replaced is in those too.
func (c *collector) dropOldVersions() error {
	old, err := c.versionsToDrop()
	if err != nil {
		return err
	}
	slices.SortFunc(old, func(a, b history.Old) int { return a.Time.Compare(b.Time) })
	for count := fewestRemovals; len(old) > 0; count = min(2*count, mostRemovals) {
		some := old[:min(count, len(old))]
		if err := c.repo.Commit(func(record *journal.Record) error {
			for _, version := range some {
				record.Removed = append(record.Removed, version.Removal())
			}
			return nil
		}); err != nil {
			return fmt.Errorf("cannot drop the old versions of adopted folders: %w", err)
		}
		c.result.OldVersions += len(some)
		old = old[len(some):]
	}
	return nil
}

func (c *collector) predictDropping() error {
	old, err := c.versionsToDrop()
	c.dropping = map[string]bool{}
	for _, version := range old {
		c.dropping[version.Key()] = true
	}
	c.result.OldVersions = len(old)
	return err
}
