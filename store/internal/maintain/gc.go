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
	repo   *repo.Repo
	live   *blobs.Walk
	result Collected
}

// GC frees what no name, catalogue item or open file needs.
func GC(ctx context.Context, r *repo.Repo, options GCOptions) (Collected, error) {
	if exists, err := r.Exists(); !exists {
		return Collected{}, err
	}
	c := &collector{GCOptions: options, repo: r}
	if options.DryRun {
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
	dead, wasteful, err := c.sortPacks()
	if err != nil {
		return err
	}
	// Deleting comes first, as rewriting needs room.
	if err := c.deletePacks(dead); err != nil {
		return err
	}
	freed, err := warm.Collect(c.repo, c.live.Has, c.DryRun)
	c.result.Freed += freed
	if err != nil {
		return err
	}
	if c.DryRun {
		for _, use := range wasteful {
			c.result.Freed += use.dead
			c.result.Rewritten++
		}
		return nil
	}
	if err = c.repack(ctx, wasteful); err != nil && !disk.IsFull(err) {
		return err
	}
	// Rows that stay for want of room do no harm.
	if sweepErr := sweepIndex(c.repo); !disk.IsFull(sweepErr) {
		return errors.Join(err, sweepErr)
	}
	return err
}

// findLive walks all that is held or leased. Holds must be read before leases: see Repo.Lease.
func findLive(ctx context.Context, r *repo.Repo) (*blobs.Walk, error) {
	live := r.NewWalk()
	for hold, err := range r.Indexed.Holds(nil) {
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		err = live.Visit(object.LayoutKey(hold.Layout))
		if errors.Is(err, blobs.ErrDamaged) {
			return nil, fmt.Errorf("%v: %w; nothing was freed: run `tensorfs verify`", hold, err)
		} else if err != nil {
			return nil, err
		}
	}
	leased, err := r.Leased()
	if err != nil {
		return nil, err
	}
	for _, key := range leased {
		// Its holder may be waiting to learn that it is not whole.
		if err := live.Visit(key); err != nil && !blobs.IsLost(err) {
			return nil, err
		}
	}
	return live, nil
}

// packUse is how much of a pack is live.
type packUse struct {
	name       pack.Name
	size, dead int64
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
			if err := c.repo.Disk.Remove(use.name.Path()); err != nil {
				return err
			}
		}
		c.result.Freed += use.size
		c.result.Deleted++
	}
	return nil
}

// sweepIndex drops the rows of packs that are gone.
func sweepIndex(r *repo.Repo) error {
	if err := r.UseFreedRoom(); err != nil {
		return err
	}
	names, err := pack.List(r.Disk)
	if err != nil {
		return err
	}
	return r.Index().ForgetOtherPacks(names)
}
