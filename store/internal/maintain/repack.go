package maintain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"tensorfs/store/internal/batch"
	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/progress"
)

// repack moves the live objects of packs to new ones, about a pack's worth at
// a time so that it needs little room.
func (c *collector) repack(ctx context.Context, packs []packUse) error {
	if len(packs) == 0 {
		return nil
	}
	slices.SortFunc(packs, func(a, b packUse) int { return cmp.Compare(a.size-a.dead, b.size-b.dead) })
	residents := c.residents(packs)
	var total int64
	for _, use := range packs {
		total += use.size
	}
	advance := progress.Counter(c.Progress, total)
	for target := int64(pack.TargetSize); len(packs) > 0; {
		group, size, kept := firstGroup(packs, target)
		stored, err := c.rewrite(ctx, group, residents)
		switch {
		case disk.IsFull(err) && len(group) > 1:
			target = 0 // each pack makes room for the next
			continue
		case disk.IsFull(err):
			return fmt.Errorf("freed %s, and needs %s of room to free more: %w", humanize.IBytes(uint64(c.result.Freed)), humanize.IBytes(uint64(kept)), err)
		case err != nil:
			return err
		}
		for _, name := range group {
			if err := c.repo.Disk.Remove(name.Path()); err != nil {
				return err
			}
		}
		c.result.Freed += size - stored
		c.result.Rewritten += len(group)
		packs = packs[len(group):]
		advance(size)
	}
	return nil
}

// firstGroup takes packs, at least one, until they hold target live bytes.
func firstGroup(packs []packUse, target int64) (group []pack.Name, size, live int64) {
	for _, use := range packs {
		group = append(group, use.name)
		size += use.size
		live += use.size - use.dead
		if live >= target {
			break
		}
	}
	return group, size, live
}

// residents lists the live objects of packs. It asks the walk, which also knows
// those whose headers are damaged.
func (c *collector) residents(packs []packUse) map[pack.Name][]object.Key {
	residents := map[pack.Name][]object.Key{}
	for _, use := range packs {
		residents[use.name] = nil
	}
	for key, home := range c.live.Objects() {
		if keys, wanted := residents[home]; wanted {
			residents[home] = append(keys, key)
		}
	}
	return residents
}

// rewrite commits copies of the live objects of packs, and returns their size.
func (c *collector) rewrite(ctx context.Context, packs []pack.Name, residents map[pack.Name][]object.Key) (int64, error) {
	b, err := batch.BeginLocked(c.repo)
	if err != nil {
		return 0, err
	}
	defer b.Close()
	for _, name := range packs {
		err := c.copyObjects(ctx, b, name, residents[name])
		if errors.Is(err, blobs.ErrDamaged) {
			return 0, fmt.Errorf("%w; its pack was kept: run `tensorfs verify`", err)
		} else if err != nil {
			return 0, err
		}
	}
	err = b.Commit(func(record *journal.Record) error {
		record.Replaced = packs
		return nil
	})
	return b.Stored.Load(), err
}

// copyObjects writes to b the objects of one pack that have the given keys.
func (c *collector) copyObjects(ctx context.Context, b *batch.Batch, name pack.Name, keys []object.Key) error {
	entries, err := c.entriesOf(name, keys)
	if err != nil {
		return err
	}
	reader := b.Reader()
	var encoded []byte
	for _, entry := range entries {
		if err := ctx.Err(); err != nil {
			return err
		}
		encoded = slices.Grow(encoded[:0], int(entry.Location.Length))[:entry.Location.Length]
		if err := reader.ReadStored(entry.Key, blobs.PlaceOf(entry.Location), encoded, 0); err != nil {
			return err
		}
		if err := b.Write(entry.Header, encoded); err != nil {
			return err
		}
		// It is the copy that is checked, since the original is about to go.
		if err := reader.CheckBytes(entry.Key); err != nil {
			return err
		}
	}
	return nil
}

// entriesOf describes objects of one pack, in the order in which they lie there.
func (c *collector) entriesOf(name pack.Name, keys []object.Key) ([]pack.Entry, error) {
	contents, err := pack.Read(c.repo.Disk, name)
	if err != nil {
		return nil, err
	}
	sketches := map[object.Key][]uint64{}
	for _, entry := range contents.Entries {
		sketches[entry.Key] = entry.Sketch
	}
	locations, err := c.repo.Indexed.Locate(keys...)
	if err != nil {
		return nil, err
	}
	entries := make([]pack.Entry, len(keys))
	for i, key := range keys {
		if locations[i].IsZero() {
			return nil, blobs.Damaged(key, blobs.ErrAbsent)
		}
		entries[i] = pack.NewEntry(key, locations[i])
		entries[i].Sketch = sketches[key]
	}
	slices.SortFunc(entries, func(a, b pack.Entry) int { return cmp.Compare(a.Location.Offset, b.Location.Offset) })
	return entries, nil
}
