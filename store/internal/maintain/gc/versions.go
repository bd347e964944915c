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
		if dropErr == nil && err == nil {
			// Reclaim leaves the old records to expire, as a program that copies the store needs them too.
			return c.repo.CompactJournal()
		} else if dropErr == nil || err != nil && !disk.IsFull(err) {
			return err
		}
		isStuck := func() bool { return c.result.OldVersions == before.OldVersions && c.result.Freed <= before.Freed }
		if !isStuck() {
			continue
		}
		if err := c.freeAndDrop(ctx, dropErr); err != nil && (!disk.IsFull(err) || isStuck()) {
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
	var removals []journal.Item
	for _, version := range old {
		removals = append(removals, version.Removal())
	}
	if err = history.Remove(c.repo, removals); err == nil {
		c.result.OldVersions += len(old)
		return nil
	}
	if left, err := c.versionsToDrop(); err == nil {
		c.result.OldVersions += max(len(old)-len(left), 0)
	}
	return fmt.Errorf("cannot drop the old versions of adopted folders: %w", err)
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
