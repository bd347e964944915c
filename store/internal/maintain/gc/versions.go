package gc

import (
	"context"
	"fmt"
	"slices"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/sys/disk"
)

// The removals in one record start with what fits a block, which a full disk has in reserve, and then double.
const fewestRemovals, mostRemovals = 32, 4096

// removalCost is generous for what a removal takes in the journal and the index.
const removalCost = 512

// collectAll takes turns on a full disk, where only a few versions can be dropped before their room is needed.
func (c *collector) collectAll(ctx context.Context) error {
	for {
		before := c.result
		dropErr := c.dropOldVersions()
		if dropErr != nil && !disk.IsFull(dropErr) {
			return dropErr
		}
		err := c.collect(ctx)
		if dropErr == nil || err != nil && !disk.IsFull(err) {
			return err
		}
		if c.result.OldVersions > before.OldVersions || c.result.Freed > before.Freed {
			continue
		}
		if err := c.freeAndDrop(ctx, dropErr); err != nil {
			return err
		}
	}
}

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

func (c *collector) assumeDropped() error {
	old, err := c.versionsToDrop()
	c.dropping = map[string]bool{}
	for _, version := range old {
		c.dropping[version.Key()] = true
	}
	return err
}

// freeAndDrop is the last resort on a full disk: it deletes what only the old versions
// need, to have room to drop them. A crash in between leaves them damaged until the next gc.
func (c *collector) freeAndDrop(ctx context.Context, noRoom error) error {
	defer func() { c.dropping = nil }()
	if err := c.assumeDropped(); err != nil {
		return err
	}
	if err := c.walk(ctx); err != nil {
		return err
	}
	dead, _, err := c.sortPacks()
	if err != nil {
		return err
	}
	var room int64
	for _, use := range dead {
		room += use.size + use.parity
	}
	if room < removalCost*int64(len(c.dropping)) {
		return noRoom
	}
	return c.retire(dead, c.dropOldVersions)
}
