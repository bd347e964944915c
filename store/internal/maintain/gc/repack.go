package gc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
	"tensorfs/store/internal/sys/bufpool"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/pipeline"
	"tensorfs/store/internal/sys/progress"
)

// repack moves the live objects of packs to new ones, about a pack's worth at
// a time so that it needs little room.
func (c *collector) repack(ctx context.Context, packs []packUse) error {
	if len(packs) == 0 {
		return nil
	}
	sortByLiveBytes(packs)
	var total int64
	for _, use := range packs {
		total += use.size + use.parity
	}
	advance := progress.Counter(c.Progress, total)
	for target := int64(pack.TargetSize); len(packs) > 0; {
		group, size, kept := firstGroup(packs, target)
		damaged, err := c.rewrite(ctx, group)
		switch {
		case errors.Is(err, chunks.ErrDamaged) && slices.Contains(group, damaged):
			c.unmovable[damaged] = fmt.Errorf("%w; its pack was kept: run `tensorfs verify`", err)
			packs = slices.DeleteFunc(packs, func(use packUse) bool { return use.name == damaged })
			continue
		case disk.IsFull(err) && c.room > 0: // the waiting packs go first
			return err
		case disk.IsFull(err) && target > 0:
			target = 0 // each pack makes room for the next
			packs = slices.DeleteFunc(packs, func(use packUse) bool { return use.isOnlySmall })
			continue
		case disk.IsFull(err):
			return fmt.Errorf("freed %s, and needs %s of room to free more: %w", humanize.IBytes(uint64(max(c.result.Freed, 0))), humanize.IBytes(uint64(kept)), err)
		case err != nil:
			return err
		}
		for i, name := range group {
			c.live.ForgetPack(name)
			packs[i].isRewritten = true
		}
		if err := c.retire(packs[:len(group)], func() error { return nil }); err != nil {
			return err
		}
		packs = packs[len(group):]
		advance(size)
	}
	return nil
}

func sortByLiveBytes(packs []packUse) {
	slices.SortFunc(packs, func(a, b packUse) int { return cmp.Compare(a.live(), b.live()) })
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
		live += use.live()
		if live >= target {
			break
		}
	}
	return group, size, live
}

// liveKeysIn lists the live objects of a pack.
func (c *collector) liveKeysIn(name pack.Name) (keys []object.Key, err error) {
	contents, err := pack.Read(c.repo.Disk, name)
	if err != nil {
		return nil, err
	}
	for _, entry := range contents.Entries {
		if c.live.HasCopy(entry.Location) {
			keys = append(keys, entry.Key)
		}
	}
	if len(keys) == c.live.CountIn(name) {
		return keys, nil
	}
	keys = nil // only the index knows those whose headers are damaged
	for entry, err := range c.repo.Indexed.AllObjects() {
		if err != nil {
			return nil, err
		}
		if entry.Location.Pack == name && c.live.HasCopy(entry.Location) {
			keys = append(keys, entry.Key)
		}
	}
	return keys, nil
}

// rewrite commits copies of the live objects of packs. If it fails, last is the one that it was copying.
func (c *collector) rewrite(ctx context.Context, packs []pack.Name) (last pack.Name, err error) {
	_, err = c.inBatch(packs, func(b *batch.Batch) error {
		for _, last = range packs {
			if err := c.copyObjects(ctx, b, last); err != nil {
				return err
			}
		}
		return nil
	})
	return last, err
}

// copyObjects writes the live objects of a pack to b, in the order in which they lie there.
func (c *collector) copyObjects(ctx context.Context, b *batch.Batch, name pack.Name) error {
	keys, err := c.liveKeysIn(name)
	if err != nil {
		return err
	}
	entries, err := rebase.InPackOrder(c.repo.Indexed, keys)
	if err != nil {
		return err
	}
	queue := pipeline.New(ctx)
	for _, entry := range entries {
		if copyObject(queue, b, c.repo.Reader(), entry) != nil {
			break
		}
	}
	return queue.Wait()
}

// copyObject gives the copy the depth that entry has.
func copyObject(queue *pipeline.Queue, b *batch.Batch, reader chunks.Reader, entry pack.Entry) error {
	encoded := bufpool.Borrow(0)
	var header pack.Header
	read := func() (err error) {
		header, err = reader.Encoded(encoded, entry.Key)
		return err
	}
	return queue.Go(read, func() error {
		defer bufpool.Return(encoded)
		header.Depth = entry.Depth
		if err := b.Write(header, *encoded); err != nil {
			return err
		}
		// The copy is checked too, since the original is about to go.
		return b.Reader().CheckBytes(entry.Key)
	})
}
