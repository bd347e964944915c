package gc

import (
	"errors"
	"io/fs"
	"slices"

	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// retire has packs wait, and deletes those whose wait is over. It spares any that have come to
// be needed since they were looked at. While writers are away it also runs alongside.
func (c *collector) retire(packs []packUse, alongside func() error) error {
	c.waiting.add(packs, c.started)
	for _, p := range c.waiting.leaving(c.started, c.room) {
		if c.examined[p.Name] {
			continue
		}
		// While it waited, it may have come to hold the only sound copy of something.
		if _, err := c.examine(p.Name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := c.withoutWriters(func() error {
		c.waiting = slices.DeleteFunc(c.waiting, func(p waitingPack) bool { return c.live.needs(p.Name) })
		leaving := c.waiting.leaving(c.started, c.room)
		c.waiting = c.waiting[len(leaving):]
		if err := c.deletePacks(leaving); err != nil {
			return err
		}
		return alongside()
	}); err != nil || c.DryRun {
		return err
	}
	return c.waiting.write(c.repo)
}

// deletePacks also drops their objects from the index, or the next add would take them for damaged.
func (c *collector) deletePacks(packs waitingList) error {
	var entries []pack.Entry
	for _, p := range packs {
		if isEvicted, err := pack.IsEvicted(c.repo.Disk, p.Name); isEvicted && err == nil {
			p.Size, _ = c.repo.Disk.SizeOf(p.Name.OutlinePath()) // it is only for the report
		}
		if !c.DryRun {
			contents, err := pack.Read(c.repo.Disk, p.Name)
			if errors.Is(err, fs.ErrNotExist) { // an add has failed, and taken it back
				continue
			} else if err == nil {
				err = pack.Remove(c.repo.Disk, p.Name)
			}
			if err != nil {
				return errors.Join(err, c.forget(entries))
			}
			entries = append(entries, contents.Entries...)
		}
		if c.result.Freed += p.Size; p.isRewritten {
			c.result.Rewritten++
		} else {
			c.result.Deleted++
		}
		if len(entries) >= groupChunks {
			if err := c.forget(entries); err != nil {
				return err
			}
			entries = nil
		}
	}
	return c.forget(entries)
}

func (c *collector) forget(entries []pack.Entry) error {
	c.repo.ClosePacks()
	err := c.repo.Index().ForgetCopies(entries)
	if errors.Is(err, tables.ErrUnwritable) { // forgetGonePacks tries again, with more room
		return nil
	}
	return err
}
