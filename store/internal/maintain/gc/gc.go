// Package gc frees what no version or item needs.
package gc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
)

// Options adjusts Run.
type Options struct {
	// DryRun only reports what would be freed.
	DryRun bool
	// DropSkipped gives up the versions that Reindex has skipped. Until then, what they may need is kept.
	DropSkipped bool
	Progress    progress.Func
}

// Collected is the result of Run.
type Collected struct {
	// Freed counts the bytes given back to the file system.
	Freed int64 `json:"freed"`
	// Deleted packs held nothing live; Rewritten ones did.
	Deleted   int `json:"deleted_packs"`
	Rewritten int `json:"rewritten_packs"`
	// Reencoded counts the deltas that were encoded again because no file needed their base.
	Reencoded int `json:"reencoded_chunks"`
}

// collector is one run of gc.
type collector struct {
	Options
	repo *repo.Repo
	// keepRemoved spares every tree that is not private.
	keepRemoved bool

	// unlockShared gives up the lock that gc shares with writers.
	unlockShared func()
	// indexFile is the one that was there at the start, if any. While it is open no other gets its inode.
	indexFile *os.File

	live *liveSet
	// liveBytes is what the last walk's objects take in packs.
	liveBytes int64
	// unimprovable has the clusters that this run has found it cannot improve.
	unimprovable map[object.ID]bool

	result Collected
}

// Run frees what no name, catalogue item or open file needs.
func Run(ctx context.Context, r *repo.Repo, options Options) (Collected, error) {
	return (&collector{Options: options, repo: r}).run(ctx)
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
	done, err := r.LockToCollect()
	if err != nil {
		return Collected{}, err
	}
	defer done()
	if c.unlockShared, err = r.LockToWrite(); err != nil {
		return Collected{}, err
	}
	defer func() { c.unlockShared() }()
	if err := checkJournal(r); err != nil {
		return Collected{}, err
	}
	if err := settleSkipped(r, c.DropSkipped); err != nil {
		return Collected{}, err
	}
	if c.indexFile, err = os.Open(r.Disk.Path(tables.File)); err == nil {
		defer c.indexFile.Close()
	}
	err = c.collect(ctx)
	return c.result, err
}

// checkSameIndex fails if the index has been rebuilt, as it may now name other copies than the walk has found.
func (c *collector) checkSameIndex() error {
	if c.indexFile == nil {
		return nil
	}
	before, err := c.indexFile.Stat()
	if err != nil {
		return err
	}
	if now, err := os.Stat(c.indexFile.Name()); err != nil || !os.SameFile(before, now) {
		return errReindexed
	}
	return nil
}

// withoutWriters runs remove while the live set is complete. All else that gc does, it does beside other commands.
func (c *collector) withoutWriters(remove func() error) error {
	if c.DryRun {
		return remove()
	}
	c.unlockShared()
	unlock, err := c.repo.LockToDelete()
	if err != nil {
		return err
	}
	if err = c.live.catchUp(); err == nil {
		err = c.checkSameIndex()
	}
	if err == nil {
		err = remove()
	}
	unlock()
	if err != nil {
		return err
	}
	unlockShared, err := c.repo.LockToWrite()
	if err == nil {
		c.unlockShared = unlockShared
	}
	return err
}

// checkJournal makes sure that the index knows of every record.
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

func (c *collector) collect(ctx context.Context) error {
	c.unimprovable = map[object.ID]bool{}
	if c.DryRun {
		return c.predict(ctx)
	}
	err := c.freeInRounds(ctx)
	if err != nil && !disk.IsFull(err) {
		return err
	}
	// Rows that stay for want of room do no harm.
	if sweepErr := sweep(c.repo); !disk.IsFull(sweepErr) {
		err = errors.Join(err, sweepErr)
	}
	if err != nil {
		return err
	}
	return c.live.brokenError()
}

func (c *collector) predict(ctx context.Context) error {
	if err := c.walk(ctx); err != nil {
		return err
	}
	if err := c.predictReencoding(ctx); err != nil {
		return err
	}
	wasteful, err := c.deleteDead()
	if err != nil {
		return err
	}
	c.predictRepack(wasteful)
	return c.live.brokenError()
}

// freeInRounds deletes before it writes, as writing needs room. It leaves
// repacking until re-encoding is over or short of room, so as not to move data twice.
func (c *collector) freeInRounds(ctx context.Context) error {
	for needsRoom := false; ; {
		if err := c.walk(ctx); err != nil {
			return err
		}
		wasteful, err := c.deleteDead()
		if err != nil {
			return err
		}
		if needsRoom && len(wasteful) > 0 {
			if err := c.repack(ctx, wasteful); err != nil {
				return err
			}
			needsRoom = false
			continue
		}
		written, err := c.reencode(ctx)
		isFull := disk.IsFull(err)
		switch {
		case err != nil && !isFull:
			return err
		case written > 0 || isFull && len(wasteful) > 0:
			needsRoom = isFull || written >= c.roundBudget()
		case isFull:
			slog.Warn("there is no room to re-encode deltas, so the removed data that they depend on stays: make some, and run `tensorfs gc` again")
			return nil
		default:
			return c.repack(ctx, wasteful)
		}
	}
}

func (c *collector) walk(ctx context.Context) (err error) {
	c.live = nil // or two walks would be in memory at once
	if c.live, err = findLive(ctx, c.repo); err != nil {
		return err
	}
	if !c.DropSkipped {
		err = c.live.keepSkipped()
	}
	if err != nil || !c.keepRemoved {
		return err
	}
	return c.live.addRemoved()
}

// deleteDead deletes the packs and warm copies that hold nothing live. It returns the packs that are worth rewriting.
func (c *collector) deleteDead() (wasteful []packUse, err error) {
	dead, wasteful, err := c.sortPacks()
	if err != nil {
		return nil, err
	}
	return wasteful, c.withoutWriters(func() error {
		if err := c.deleteLeftovers(); err != nil {
			return err
		}
		deleted, freed, err := c.deleteUnneeded(dead)
		c.result.Deleted += deleted
		c.result.Freed += freed
		if err != nil || len(c.live.broken) > 0 { // a warm copy may be all that is left of a file
			return err
		}
		freed, err = warm.Collect(c.repo, c.live.Has, c.DryRun)
		c.result.Freed += freed
		return err
	})
}

// deleteLeftovers deletes what commands that were killed have left beside their packs.
func (c *collector) deleteLeftovers() error {
	if c.DryRun {
		return nil
	}
	if err := c.repo.SweepStaging(); err != nil {
		return err
	}
	return pack.RemoveStrayParity(c.repo.Disk)
}

// sweep drops the index rows of packs that are gone.
func sweep(r *repo.Repo) error {
	if err := r.UseFreedRoom(); err != nil {
		return err
	}
	return r.Index().ForgetPacks(func(name pack.Name) (bool, error) {
		exists, err := r.Disk.Exists(name.Path())
		return !exists, err
	})
}
