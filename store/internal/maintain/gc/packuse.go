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
	// isOnlySmall is set for one that is rewritten only to be merged, and isRewritten once that is done.
	isOnlySmall, isRewritten bool
}

func (u packUse) live() int64 { return u.size - u.dead }

// Each version of a folder leaves a pack far below smallPack, and its parity. Such packs are
// merged once they are so many, as a large store would otherwise rewrite its last one each time.
const (
	smallPack          = 128 << 10
	manySmallPacks     = 16
	veryManySmallPacks = 128 // for Reclaim, which runs often
)

// sortPacks lists the packs that hold nothing live, and those that are worth rewriting.
func (c *collector) sortPacks() (dead, wasteful []packUse, err error) {
	names, err := pack.List(c.repo.Disk)
	if err != nil {
		return nil, nil, err
	}
	if names, err = c.live.withoutSuspects(names); err != nil {
		return nil, nil, err
	}
	measure, choose, many := c.examine, c.wastefulForRun, manySmallPacks
	if c.isReclaim {
		measure, choose, many = c.estimate, c.wastefulForReclaim, veryManySmallPacks
	}
	var needed []packUse
	c.liveBytes = 0
	for _, name := range names {
		use, err := measure(name)
		c.liveBytes += use.live()
		switch {
		case errors.Is(err, fs.ErrNotExist): // an add has failed, and taken it back
		case errors.Is(err, pack.ErrBadOutline): // it stays, and verify reports it
		case err != nil:
			return nil, nil, err
		case !c.live.needs(name):
			dead = append(dead, use)
		case c.unmovable[name] == nil:
			needed = append(needed, use)
		}
	}
	if wasteful, err = choose(needed); err != nil {
		return nil, nil, err
	}
	if wasteful, err = c.withSmall(wasteful, needed, many); err != nil {
		return nil, nil, err
	}
	wasteful, err = c.withoutEvicted(wasteful)
	return dead, wasteful, err
}

func (c *collector) wastefulForRun(needed []packUse) (wasteful []packUse, _ error) {
	var others []packUse
	for _, use := range needed {
		if use.mustRewrite || use.dead*10 >= use.size {
			wasteful = append(wasteful, use)
		} else if use.dead > 0 {
			others = append(others, use)
		}
	}
	return append(wasteful, mostWasteful(others, c.liveBytes/100)...), nil
}

// wastefulForReclaim takes estimates, and reads the headers only of the packs that look wasteful.
func (c *collector) wastefulForReclaim(needed []packUse) (wasteful []packUse, err error) {
	waste := c.live.OnlyBaseBytes()
	for _, use := range needed {
		waste += use.dead
	}
	c.isTight = waste > c.room
	for _, use := range needed {
		if !c.paysToRewrite(use) {
			continue
		}
		if use, err = c.examine(use.name); err != nil {
			return nil, err
		}
		if c.paysToRewrite(use) {
			wasteful = append(wasteful, use)
		}
	}
	return wasteful, nil
}

// withSmall adds to wasteful the small ones of the needed packs, if they are many.
func (c *collector) withSmall(wasteful, needed []packUse, many int) (_ []packUse, err error) {
	small := slices.DeleteFunc(needed, func(use packUse) bool { return use.live() >= smallPack })
	if len(small) < many {
		return wasteful, nil
	}
	isChosen := map[pack.Name]bool{}
	for _, use := range wasteful {
		isChosen[use.name] = true
	}
	for _, use := range small {
		if isChosen[use.name] {
			continue
		}
		if !c.examined[use.name] {
			if use, err = c.examine(use.name); err != nil {
				return nil, err
			}
		}
		use.isOnlySmall = true
		wasteful = append(wasteful, use)
	}
	return wasteful, nil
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

// estimate does not read the pack, and so takes its sketches for dead.
func (c *collector) estimate(name pack.Name) (packUse, error) {
	size, err := pack.SizeOf(c.repo.Disk, name)
	if err != nil {
		return packUse{}, err
	}
	use := packUse{name: name, size: size, dead: max(size-c.live.BytesIn(name), 0)}
	use.parity, err = c.repo.Disk.SizeOf(name.ParityPath())
	return use, err
}

// examine reads a pack's headers. It fails if the pack must not go, whatever the walk has found.
func (c *collector) examine(name pack.Name) (packUse, error) {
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
	c.examined[name] = true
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
