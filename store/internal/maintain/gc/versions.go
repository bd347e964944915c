package gc

import (
	"context"
	"fmt"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/sys/disk"
)

// collectAll frees what it can first, if there is no room even to drop the old versions.
func (c *collector) collectAll(ctx context.Context) error {
	err := c.dropOldVersions()
	if disk.IsFull(err) {
		if err = c.collect(ctx); err == nil || disk.IsFull(err) {
			err = c.dropOldVersions()
		}
	}
	if err == nil {
		err = c.collect(ctx)
	}
	if err != nil {
		return err
	}
	// Reclaim leaves the old records to expire, as a program that copies the store needs them too.
	return c.repo.CompactJournal()
}

// versionsToDrop lists the old versions. It spares a folder's newest whole one, which is old in a copy of the store that has missed a pack.
func (c *collector) versionsToDrop() (drop []history.Version, err error) {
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
			drop = append(drop, version.Version)
		}
	}
	return drop, nil
}

func (c *collector) dropOldVersions() error {
	old, err := c.versionsToDrop()
	if err != nil {
		return err
	}
	if err := history.Drop(c.repo, old); err != nil {
		return fmt.Errorf("cannot drop the old versions of adopted folders: %w", err)
	}
	c.result.OldVersions += len(old)
	left, err := c.leftFiles()
	if err != nil {
		return err
	}
	return c.repo.RemoveItems(left)
}

// assumeDropped has a dry run do without what dropOldVersions would drop.
func (c *collector) assumeDropped() error {
	old, err := c.versionsToDrop()
	if err != nil {
		return err
	}
	items, err := c.leftFiles()
	for _, version := range old {
		items = append(items, version.Removal())
	}
	c.dropping, c.result.OldVersions = map[itemName]bool{}, len(old)
	for _, item := range items {
		c.dropping[itemName{item.Kind, item.Key}] = true
	}
	return err
}

type itemName struct{ kind, key string }
