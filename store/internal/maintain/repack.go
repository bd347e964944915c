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
	"tensorfs/store/internal/buffer"
	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/ordered"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/parity"
	"tensorfs/store/internal/progress"
	"tensorfs/store/internal/rebase"
)

// repack moves the live objects of packs to new ones, about a pack's worth at
// a time so that it needs little room.
func (c *collector) repack(ctx context.Context, packs []packUse) error {
	if len(packs) == 0 {
		return nil
	}
	sortByLiveBytes(packs)
	residents := c.residents(packs)
	var total int64
	for _, use := range packs {
		total += use.size + use.parity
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
			if err := pack.Remove(c.repo.Disk, name); err != nil {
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

func sortByLiveBytes(packs []packUse) {
	slices.SortFunc(packs, func(a, b packUse) int { return cmp.Compare(a.size-a.dead, b.size-b.dead) })
}

// predictRepack adds to the result what repack would.
func (c *collector) predictRepack(packs []packUse) {
	sortByLiveBytes(packs)
	for len(packs) > 0 {
		group, size, kept := firstGroup(packs, pack.TargetSize)
		c.result.Freed += size - kept - parity.Size(kept)
		c.result.Rewritten += len(group)
		packs = packs[len(group):]
	}
}

// firstGroup takes packs, at least one, until they hold target live bytes.
func firstGroup(packs []packUse, target int64) (group []pack.Name, size, live int64) {
	for _, use := range packs {
		group = append(group, use.name)
		size += use.size + use.parity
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

// rewrite commits copies of the live objects of packs, and returns their size with parity.
func (c *collector) rewrite(ctx context.Context, packs []pack.Name, residents map[pack.Name][]object.Key) (int64, error) {
	b, err := batch.BeginLocked(c.repo)
	if err != nil {
		return 0, err
	}
	defer b.Close()
	for _, name := range packs {
		err := c.copyObjects(ctx, b, residents[name])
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
	return b.Stored.Load() + b.ParityBytes(), err
}

// copyObjects writes objects to b, in the order in which they lie in their pack.
func (c *collector) copyObjects(ctx context.Context, b *batch.Batch, keys []object.Key) error {
	entries, err := rebase.InPackOrder(c.repo.Indexed, keys)
	if err != nil {
		return err
	}
	queue := ordered.New(ctx)
	for _, entry := range entries {
		if copyObject(queue, b, c.repo.Reader(), entry) != nil {
			break
		}
	}
	return queue.Wait()
}

// copyObject gives the copy the depth that entry has.
func copyObject(queue *ordered.Queue, b *batch.Batch, reader blobs.Reader, entry pack.Entry) error {
	encoded := buffer.Borrow(0)
	var header pack.Header
	read := func() (err error) {
		header, err = reader.Encoded(encoded, entry.Key)
		return err
	}
	return queue.Go(read, func() error {
		defer buffer.Return(encoded)
		header.Depth = entry.Depth
		if err := b.Write(header, *encoded); err != nil {
			return err
		}
		// The copy is checked too, since the original is about to go.
		return b.Reader().CheckBytes(entry.Key)
	})
}
