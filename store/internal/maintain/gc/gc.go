// Package gc frees what no version or item needs.
package gc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/zeebo/blake3"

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
	// Reencoded counts the chunks that were encoded again, because no file needed their base or their source has come.
	Reencoded int `json:"reencoded_chunks"`
	// OldVersions counts the versions of adopted folders that were dropped.
	OldVersions int `json:"old_versions"`
}

// collector is one run of gc.
type collector struct {
	Options
	repo *repo.Repo
	// isReclaim spares every tree that is not private, and leaves the work that would free little.
	isReclaim bool
	// hasLateSource has a reclaim look for better sources, even if it frees no base.
	hasLateSource bool
	// room is what the waiting packs may take.
	room    int64
	waiting waitingList
	started time.Time

	// unlockShared gives up the lock that gc shares with writers.
	unlockShared func()
	// indexFile is the one that was there at the start, if any. While it is open no other gets its inode.
	indexFile *os.File

	live *liveSet
	// liveBytes is what the last walk's objects take in packs.
	liveBytes int64
	// isTight says that what the last walk has found to be waste takes more than room.
	isTight bool
	// examined has the packs whose headers have been read since that walk.
	examined map[pack.Name]bool
	// unimprovable has the clusters that this run has found it cannot improve.
	unimprovable map[object.ID]bool
	// unmovable has the packs that it could not rewrite, each with its damage.
	unmovable map[pack.Name]error
	// unfinished passes from one derive.Round to the next.
	unfinished object.ID
	// dropping has the items that a dry run takes for gone.
	dropping map[itemName]bool

	result Collected
}

// Run drops the old versions of adopted folders, and frees what no name, catalogue item or open file needs.
func Run(ctx context.Context, r *repo.Repo, options Options) (Collected, error) {
	return (&collector{Options: options, repo: r}).run(ctx)
}

func (c *collector) run(ctx context.Context) (Collected, error) {
	r := c.repo
	if exists, err := r.Exists(); !exists {
		return Collected{}, err
	}
	c.started = time.Now()
	c.unimprovable, c.unmovable = map[object.ID]bool{}, map[pack.Name]error{}
	if c.DryRun {
		err := r.WithoutGC(func() error { return c.predict(ctx) })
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
	if err := c.checkJournal(); err != nil {
		return Collected{}, err
	}
	if err := settleSkipped(r, c.DropSkipped); err != nil {
		return Collected{}, err
	}
	if c.indexFile, err = os.Open(r.Disk.Path(tables.File)); err == nil {
		defer c.indexFile.Close()
	}
	if c.isReclaim {
		err = c.reclaim(ctx)
	} else {
		err = c.collectAll(ctx)
	}
	if err != nil {
		return c.result, err
	}
	return c.result, errors.Join(c.live.brokenError(), errors.Join(slices.Collect(maps.Values(c.unmovable))...))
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

// knowsAllRecords is the key of a memo. As memos are lost with the index, it is about the one that has it.
var knowsAllRecords = object.ID(blake3.Sum256([]byte("the index knows of every record")))

// checkJournal makes sure that the index knows of every record.
func (c *collector) checkJournal() error {
	r := c.repo
	if err := r.Commit(func(*journal.Record) error { return nil }); err != nil {
		return err
	}
	if c.isReclaim {
		if known, err := r.Indexed.Memo(knowsAllRecords); known != nil || err != nil {
			return err
		}
	}
	// An interrupted reindex leaves an index that has skipped such a record.
	lost, err := r.LostRecords()
	if len(lost) > 0 {
		return fmt.Errorf("%s is damaged or missing; nothing was freed: run `tensorfs reindex`", lost[0])
	}
	if err == nil && c.isReclaim {
		r.SetMemo(knowsAllRecords, []byte{1})
	}
	return err
}

func (c *collector) collect(ctx context.Context) error {
	before := c.result
	err := c.freeInRounds(ctx)
	if err != nil && !disk.IsFull(err) {
		return err
	}
	sweepErr := c.repo.UseFreedRoom()
	if sweepErr == nil && (!c.isReclaim || c.result != before) {
		sweepErr = forgetGonePacks(c.repo)
	}
	if disk.IsFull(sweepErr) { // rows that stay for want of room do no harm
		return err
	}
	return errors.Join(err, sweepErr)
}

func (c *collector) predict(ctx context.Context) error {
	if err := c.assumeDropped(); err != nil {
		return err
	}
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
		case err != nil && (!isFull || c.room > 0):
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
	c.examined = map[pack.Name]bool{}
	if c.live, err = findLive(ctx, c.repo, c.dropping); err != nil {
		return err
	}
	if !c.DropSkipped {
		err = c.live.keepSkipped()
	}
	if err != nil || !c.isReclaim {
		return err
	}
	return c.live.addRemoved()
}

// deleteDead retires the packs, and deletes the warm copies, that hold nothing live. It returns the packs that are worth rewriting.
func (c *collector) deleteDead() (wasteful []packUse, err error) {
	dead, wasteful, err := c.sortPacks()
	if err != nil {
		return nil, err
	}
	c.waiting.keepOnly(dead)
	return wasteful, c.retire(dead, func() error {
		if err := c.deleteLeftovers(); err != nil || len(c.live.broken) > 0 { // a warm copy may be all that is left of a file
			return err
		}
		freed, err := warm.Collect(c.repo, c.live.Has, c.DryRun)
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
	if c.repo.Backup.Evicts() {
		if err := c.repo.Disk.Remove(pack.NextOutline); err != nil {
			return err
		}
	}
	return pack.RemoveStrayParity(c.repo.Disk)
}

// forgetGonePacks drops the index rows of packs that are gone.
func forgetGonePacks(r *repo.Repo) error {
	return r.Index().ForgetPacks(func(name pack.Name) (bool, error) {
		exists, err := pack.Exists(r.Disk, name)
		return !exists, err
	})
}
