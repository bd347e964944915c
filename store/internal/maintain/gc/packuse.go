package gc

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

// packUse is how much of a pack is live.
type packUse struct {
	name       pack.Name
	size, dead int64
	// parity is the size of the pack's parity.
	parity int64
	// mustRewrite is set, however little is dead, for a pack that has a damaged
	// header or would let a removed version be found.
	mustRewrite bool
}

// sortPacks lists the packs that hold nothing live, and those that are worth rewriting.
func (c *collector) sortPacks() (dead, wasteful []packUse, err error) {
	names, err := pack.List(c.repo.Disk)
	if err != nil {
		return nil, nil, err
	}
	if names, err = c.live.withoutSuspects(names); err != nil {
		return nil, nil, err
	}
	var others []packUse
	c.liveBytes = 0
	for _, name := range names {
		use, err := c.useOf(name)
		c.liveBytes += use.size - use.dead
		switch {
		case errors.Is(err, fs.ErrNotExist): // an add has failed, and taken it back
		case err != nil:
			return nil, nil, err
		case !c.live.needs(name):
			dead = append(dead, use)
		case use.mustRewrite || use.dead*10 >= use.size:
			wasteful = append(wasteful, use)
		case use.dead > 0:
			others = append(others, use)
		}
	}
	return dead, append(wasteful, mostWasteful(others, c.liveBytes/100)...), nil
}

// mostWasteful returns the packs to rewrite so that the rest hold no more than allowed dead bytes.
func mostWasteful(packs []packUse, allowed int64) []packUse {
	slices.SortFunc(packs, func(a, b packUse) int { return cmp.Compare(a.dead*b.size, b.dead*a.size) })
	for len(packs) > 0 && packs[0].dead <= allowed {
		allowed -= packs[0].dead
		packs = packs[1:]
	}
	return packs
}

func (c *collector) useOf(name pack.Name) (packUse, error) {
	contents, err := pack.Read(c.repo.Disk, name)
	if err != nil {
		return packUse{}, err
	}
	unneeded := slices.DeleteFunc(contents.Entries, func(entry pack.Entry) bool { return c.live.HasCopy(entry.Location) })
	indexed, err := chunks.Indexed(c.repo.Indexed, unneeded)
	if err != nil {
		return packUse{}, err
	}
	use := packUse{name: name, size: contents.Size, dead: contents.Stray, mustRewrite: contents.Stray > 0}
	if use.parity, err = c.repo.Disk.SizeOf(name.ParityPath()); err != nil {
		return packUse{}, err
	}
	for i, entry := range unneeded {
		if c.live.HasCopy(indexed[i]) {
			if err := c.checkSpare(entry); err != nil {
				return packUse{}, err
			}
		}
		use.dead += entry.Size()
		use.mustRewrite = use.mustRewrite || entry.Key.Kind == object.KindLayout
	}
	return use, nil
}

// checkSpare fails if a second copy of a live object must not be freed.
func (c *collector) checkSpare(spare pack.Entry) error {
	needed, err := c.repo.Reader().IsOnlySoundCopy(spare)
	if needed {
		return fmt.Errorf("%v is %w, but has a sound copy; nothing was freed: run `tensorfs reindex`", spare.Key, chunks.ErrDamaged)
	}
	return err
}

// deleteUnneeded spares those of packs that have come to be needed since they were looked at.
func (c *collector) deleteUnneeded(packs []packUse) (deleted int, freed int64, err error) {
	for _, use := range packs {
		if c.live.needs(use.name) {
			continue
		}
		if !c.DryRun {
			if err := c.deletePack(use.name); err != nil {
				return deleted, freed, err
			}
		}
		deleted, freed = deleted+1, freed+use.size+use.parity
	}
	return deleted, freed, nil
}

// deletePack also drops the pack's objects from the index, or the next add would take them for damaged.
func (c *collector) deletePack(name pack.Name) error {
	contents, err := pack.Read(c.repo.Disk, name)
	if err != nil {
		return err
	}
	if err := pack.Remove(c.repo.Disk, name); err != nil {
		return err
	}
	c.repo.ClosePacks()
	err = c.repo.Index().ForgetCopies(contents.Entries)
	if errors.Is(err, tables.ErrUnwritable) { // the last sweep tries again, with more room
		return nil
	}
	return err
}
