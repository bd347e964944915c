// Package recovery makes a store from a backup alone.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/atomicfile"
	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/upkeep"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/progress"
)

// Options adjusts Recover.
type Options struct {
	// Variables are as in upkeep.Target.
	Variables []string
	// At chooses an earlier moment than the last. The backup has those of a week.
	At       time.Time
	Progress progress.Func
}

// Recovered is the result of Recover.
type Recovered struct {
	// AsOf is the moment of the old store that the new one has.
	AsOf time.Time `json:"as_of"`
	// Fetched counts the bytes that have come, and Evicted those that are only in the backup.
	Fetched int64 `json:"fetched"`
	Evicted int64 `json:"evicted"`
	// Problems say what the backup has lost. The store has the rest.
	Problems []string `json:"problems"`
}

type recovery struct {
	Options
	settings link.Settings
	place    *link.Place
	ledger   *ledger.Ledger
	records  []ledger.Record

	mu     sync.Mutex
	result Recovered
}

// Recover makes the store dir, in which every large pack is evicted. It writes nothing to the backup,
// and goes on where an earlier call has stopped. hook may be nil.
func Recover(ctx context.Context, dir, url string, options Options, hook disk.Hook) (_ Recovered, err error) {
	c := &recovery{Options: options, result: Recovered{Problems: []string{}}}
	if c.settings, c.place, err = link.Locate(ctx, url, options.Variables); err != nil {
		return c.result, err
	}
	if err := c.findMoment(ctx); err != nil {
		return c.result, err
	}
	r, err := repo.Recover(dir, hook, func(r *repo.Repo) error { return c.fill(ctx, r) })
	if err != nil {
		return c.result, err
	}
	defer r.Close()
	rebuilt, err := r.Until(ctx).RebuildIndex()
	c.result.Problems = append(c.result.Problems, rebuilt.Problems...)
	return c.result, err
}

// findMoment steps back from one whose records are damaged.
func (c *recovery) findMoment(ctx context.Context) (err error) {
	for at := c.At; ; {
		if c.ledger, err = ledger.LoadWhole(ctx, c.place, at); err != nil {
			return err
		}
		if c.ledger.Newest() == nil {
			return c.noMoment()
		}
		var sound int
		c.records, sound, err = c.ledger.Records(ctx)
		if damage := cmp.Or(err, c.ledger.Damage); errors.Is(damage, chunks.ErrDamaged) {
			c.result.Problems = append(c.result.Problems, damage.Error()+", so later changes may be left out")
		}
		if !errors.Is(err, chunks.ErrDamaged) {
			c.result.AsOf = c.ledger.Newest().Time
			return cmp.Or(err, c.checkStillKept())
		}
		// Clocks get set back, and each step must leave out at least the damaged state.
		at = slices.MinFunc(c.ledger.Whole[sound:], func(a, b ledger.State) int { return a.Time.Compare(b.Time) }).Time.Add(-1)
	}
}

func (c *recovery) noMoment() error {
	switch {
	case len(c.ledger.Objects) == 0:
		return fmt.Errorf("%v holds no backup: is its disk mounted? What `tensorfs push` has sent comes back with `tensorfs pull`", c.place)
	case c.ledger.Damage != nil || len(c.result.Problems) > 0:
		return fmt.Errorf("%v has no sound record of what it holds", c.place)
	case !c.At.IsZero():
		return fmt.Errorf("%v has nothing as old as %s", c.place, c.At.Format(time.DateTime))
	}
	return fmt.Errorf("the first copy to %v has not finished, so it has no whole store yet", c.place)
}

// checkStillKept refuses a moment whose states have outlasted its packs.
func (c *recovery) checkStillKept() error {
	for name := range c.ledger.Packs {
		if _, isThere := c.ledger.Objects[name.Path()]; !isThere && !c.At.IsZero() && time.Since(c.At) > ledger.Keep {
			return fmt.Errorf("%v keeps what was freed for a week, and no longer has all of %s", c.place, c.At.Format(time.DateTime))
		}
	}
	return nil
}

func (c *recovery) fill(ctx context.Context, r *repo.Repo) error {
	if err := c.settings.Write(r.Disk); err != nil {
		return err
	}
	if err := c.removeLeftovers(r.Disk); err != nil {
		return err
	}
	staging, err := r.NewStaging()
	if err != nil {
		return err
	}
	defer staging.Close()
	if err := c.fetchPacks(ctx, r, staging.Dir); err != nil {
		return err
	}
	for _, record := range c.records {
		if err := journal.Write(r.Disk, record.Number, record.Encoded); err != nil {
			return err
		}
		if record.IsRollup {
			if _, err := journal.KeepTwice(r.Disk, record.Number); err != nil {
				return err
			}
		}
	}
	upkeep.NoteRecovered(r, c.ledger)
	return nil
}

// removeLeftovers removes what an interrupted recovery has of another moment.
func (c *recovery) removeLeftovers(d *disk.Disk) error {
	records, err := journal.List(d)
	if err != nil {
		return err
	}
	if err := records.RemoveBefore(d, math.MaxUint64); err != nil {
		return err
	}
	packs, err := pack.List(d)
	for _, name := range packs {
		if _, isWanted := c.ledger.Packs[name]; !isWanted && err == nil {
			err = pack.Remove(d, name)
		}
	}
	return err
}

func (c *recovery) fetchPacks(ctx context.Context, r *repo.Repo, staging string) error {
	var total int64
	for _, p := range c.ledger.Packs {
		total += cmp.Or(p.Outline, p.Size)
	}
	advance := progress.Counter(c.Progress, total)
	if err := pack.MakeDir(r.Disk, pack.OutlineDir); err != nil {
		return err
	}
	requests, ctx := errgroup.WithContext(ctx)
	requests.SetLimit(ledger.Requests)
	for name, p := range c.ledger.Packs {
		requests.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			isEvicted, err := c.fetchPack(ctx, r, staging, name)
			c.mu.Lock()
			defer c.mu.Unlock()
			switch advance(cmp.Or(p.Outline, p.Size)); {
			case errors.Is(err, errMissing):
				c.result.Problems = append(c.result.Problems, fmt.Sprintf("the backup's %s %v: `tensorfs verify` tells what that affects", name.Path(), err))
				return nil
			case isEvicted:
				c.result.Fetched, c.result.Evicted = c.result.Fetched+p.Outline, c.result.Evicted+p.Size
			default:
				c.result.Fetched += p.Size
			}
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	return cmp.Or(r.Disk.Sync(pack.OutlineDir), pack.Sync(r.Disk))
}

var errMissing = errors.New("is missing or cut short")

// fetchPack fetches a pack's outline, or the whole if it has no sound one.
func (c *recovery) fetchPack(ctx context.Context, r *repo.Repo, staging string, name pack.Name) (isEvicted bool, err error) {
	var missing error
	if c.ledger.Objects[name.Path()].Size != c.ledger.Packs[name].Size {
		missing = errMissing // its outline still tells which files it had a part of
	}
	if isLocal, err := r.Disk.Exists(name.Path()); isLocal || err != nil {
		return false, err
	}
	outline, err := c.ledger.ReadOutline(ctx, name)
	if outline != nil && err == nil {
		return true, cmp.Or(atomicfile.Write(r.Disk, name.OutlinePath(), staging+"/"+name.String(), func(file *disk.File) error {
			_, err := file.Write(outline)
			return err
		}), missing)
	} else if err != nil && !errors.Is(err, chunks.ErrDamaged) {
		return false, err
	}
	if missing != nil {
		return false, missing
	}
	return false, r.Backup.Bring(ctx, name, true)
}
