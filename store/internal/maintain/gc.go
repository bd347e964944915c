// Package maintain looks after a whole store: it measures it, checks it, frees
// what nothing needs and rebuilds the index.
package maintain

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/disk"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
	"tensorfs/store/internal/progress"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/warm"
)

// GCOptions adjusts GC.
type GCOptions struct {
	// DryRun only reports what would be freed.
	DryRun   bool
	Progress progress.Func
}

// Collected is the result of GC.
type Collected struct {
	// Freed counts the bytes given back to the file system.
	Freed int64 `json:"freed"`
	// Deleted packs held nothing live; Rewritten ones did.
	Deleted   int `json:"deleted_packs"`
	Rewritten int `json:"rewritten_packs"`
}

// collector is one run of GC.
type collector struct {
	GCOptions
	repo *repo.Repo
	// keepRemoved spares every tree that is not in released.
	keepRemoved bool
	released    []object.ID

	live   *liveSet
	result Collected
}

// GC frees what no name, catalogue item or open file needs.
func GC(ctx context.Context, r *repo.Repo, options GCOptions) (Collected, error) {
	return (&collector{GCOptions: options, repo: r}).run(ctx)
}

// Reclaim is a GC that frees only what the released layouts alone have needed.
// Any other tree that has been removed can still be brought back.
func Reclaim(ctx context.Context, r *repo.Repo, released []object.ID) (Collected, error) {
	return (&collector{repo: r, keepRemoved: true, released: released}).run(ctx)
}

func (c *collector) run(ctx context.Context) (Collected, error) {
	r := c.repo
	if exists, err := r.Exists(); !exists {
		return Collected{}, err
	}
	if c.DryRun {
		err := r.WithoutGC(func() error { return c.collect(ctx) })
		return c.result, err
	}
	release, err := r.LockToDelete()
	if err != nil {
		return Collected{}, err
	}
	defer release()
	if err := r.SweepStaging(); err != nil {
		return Collected{}, err
	}
	if err := checkJournal(r); err != nil {
		return Collected{}, err
	}
	err = c.collect(ctx)
	return c.result, err
}

// checkJournal makes sure that the index knows of every record, and that a
// power cut cannot take back a removal whose data is about to go.
func checkJournal(r *repo.Repo) error {
	if err := r.Commit(func(*journal.Record) error { return nil }); err != nil {
		return err
	}
	// An interrupted reindex leaves an index that has skipped such a record.
	lost, err := r.LostRecords()
	if len(lost) > 0 {
		return fmt.Errorf("%s is damaged or missing; nothing was freed: run `tensorfs reindex`", journal.Path(lost[0]))
	}
	return err
}

func (c *collector) collect(ctx context.Context) (err error) {
	if c.live, err = findLive(ctx, c.repo); err != nil {
		return err
	}
	if c.keepRemoved {
		if err := c.live.addRemoved(c.released); err != nil {
			return err
		}
	}
	if err := c.free(ctx); err != nil {
		return err
	}
	return c.live.blockage()
}

func (c *collector) free(ctx context.Context) error {
	dead, wasteful, err := c.sortPacks()
	if err != nil {
		return err
	}
	// Deleting comes first, as rewriting needs room.
	if err := c.deletePacks(dead); err != nil {
		return err
	}
	if len(c.live.broken) == 0 { // or a warm copy may be all that is left of a file
		freed, err := warm.Collect(c.repo, c.live.Has, c.DryRun)
		c.result.Freed += freed
		if err != nil {
			return err
		}
	}
	if c.DryRun {
		c.predictRepack(wasteful)
		return nil
	}
	if err = c.repack(ctx, wasteful); err != nil && !disk.IsFull(err) {
		return err
	}
	// Rows that stay for want of room do no harm.
	if sweepErr := sweep(c.repo); !disk.IsFull(sweepErr) {
		return errors.Join(err, sweepErr)
	}
	return err
}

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
	for _, name := range names {
		use, err := c.useOf(name)
		switch {
		case err != nil:
			return nil, nil, err
		case !c.live.Needs(name):
			dead = append(dead, use)
		case use.mustRewrite || use.dead*10 >= use.size:
			wasteful = append(wasteful, use)
		}
	}
	return dead, wasteful, nil
}

func (c *collector) useOf(name pack.Name) (packUse, error) {
	contents, err := pack.Read(c.repo.Disk, name)
	if err != nil {
		return packUse{}, err
	}
	indexed, err := blobs.Indexed(c.repo.Indexed, contents.Entries)
	if err != nil {
		return packUse{}, err
	}
	use := packUse{name: name, size: contents.Size, dead: contents.Stray, mustRewrite: contents.Stray > 0}
	if use.parity, err = c.repo.Disk.SizeOf(name.ParityPath()); err != nil {
		return packUse{}, err
	}
	for i, entry := range contents.Entries {
		if c.live.Has(entry.Key) {
			if indexed[i] == entry.Location {
				continue
			}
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
		return fmt.Errorf("%v is %w, but has a sound copy; nothing was freed: run `tensorfs reindex`", spare.Key, blobs.ErrDamaged)
	}
	return err
}

func (c *collector) deletePacks(dead []packUse) error {
	for _, use := range dead {
		if !c.DryRun {
			if err := pack.Remove(c.repo.Disk, use.name); err != nil {
				return err
			}
		}
		c.result.Freed += use.size + use.parity
		c.result.Deleted++
	}
	return nil
}

// sweep drops the parity and the index rows of packs that are gone.
func sweep(r *repo.Repo) error {
	if err := r.UseFreedRoom(); err != nil {
		return err
	}
	names, err := pack.List(r.Disk)
	if err != nil {
		return err
	}
	if err := pack.RemoveStrayParity(r.Disk); err != nil {
		return err
	}
	return r.Index().ForgetOtherPacks(names)
}
