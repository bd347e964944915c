package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/progress"
)

// defaultGrace is the grace period unless GCOptions gives another.
const defaultGrace = 24 * time.Hour

// GCOptions adjusts GC.
type GCOptions struct {
	// Grace is how long a pack stays after it is withdrawn. Zero means a day.
	Grace time.Duration
	// DryRun only reports what would be done. Written is then what would be read to be written again.
	DryRun   bool
	Progress progress.Func
}

// Collected is the result of GC. Sizes are in bytes.
type Collected struct {
	// Freed is the size of the Deleted packs, whose grace period was over.
	Freed   int64 `json:"freed_bytes"`
	Deleted int   `json:"deleted_packs"`
	// Withdrawn counts the packs whose grace period has begun, and Written is the size of those that replace them.
	Withdrawn int   `json:"withdrawn_packs"`
	Written   int64 `json:"written_bytes"`
	// Waiting is the size of all withdrawn packs that are left. A GC after Due can delete them.
	Waiting int64     `json:"waiting_bytes"`
	Due     time.Time `json:"due,omitzero"`
	// Spared counts the packs with dead objects that may belong to a push that is still running.
	Spared int `json:"spared_packs"`
	// Unnamed counts the trees that are kept although no record names them: VerifyRemote says what to do.
	Unnamed int `json:"unnamed_trees"`
}

type collector struct {
	*state.Index
	options  GCOptions
	outlines *outlines
	result   Collected
}

// GC withdraws the packs of a remote that hold anything dead, after writing
// again what is live in them, and deletes those whose grace period is over.
func GC(ctx context.Context, remote state.Remote, options GCOptions) (Collected, error) {
	if options.Grace < 0 {
		return Collected{}, fmt.Errorf("a grace period cannot be negative, as %v is", options.Grace)
	}
	options.Grace = cmp.Or(options.Grace, defaultGrace)
	idx, err := state.InMemory(remote) // what gets deleted must not depend on a cache
	if err != nil {
		return Collected{}, err
	}
	c := &collector{Index: idx, options: options, outlines: newOutlines(idx)}
	err = c.run(ctx)
	if errors.Is(err, chunks.ErrDamaged) {
		err = fmt.Errorf("%w; gc deletes nothing until `tensorfs verify --remote URL` finds no damage", err)
	}
	return c.result, err
}

func (c *collector) run(ctx context.Context) error {
	p, _, err := c.look(ctx)
	if err != nil {
		return err
	}
	if err := c.withdraw(ctx, p); err != nil {
		return err
	}
	if err := c.deleteTemporaryFiles(ctx); err != nil {
		return err
	}
	expired := c.expired(p.inventory)
	if c.options.DryRun {
		c.count(p.inventory, expired)
		return nil
	}
	// This second look begins after the withdrawals. So a push that publishes too late for it
	// sees them, and of two gcs that count on each other's packs, at least one sees the other's.
	p, found, err := c.look(ctx)
	if err != nil {
		return err
	}
	needed, err := p.neededPacks()
	if err != nil {
		return err
	}
	maps.DeleteFunc(expired, func(name pack.Name, _ bool) bool { return needed[name] })
	if err := c.checkSurvivors(ctx, p, expired); err != nil {
		return err
	}
	var paths, tables []string
	for name := range expired {
		paths, tables = append(paths, name.Path()), append(tables, wire.TableOf(name))
	}
	if err := c.Delete(ctx, paths); err != nil {
		return err
	}
	c.count(p.inventory, expired)
	if len(tables) == 0 && len(found.Unmerged()) <= 1 { // a merge leaves one record
		return nil
	}
	return c.Merge(ctx, found, tables)
}

// checkSurvivors reads the copies that take the place of those in expired packs. One may have rotted since it was written.
func (c *collector) checkSurvivors(ctx context.Context, p *plan, expired map[pack.Name]bool) error {
	entries, err := p.survivors(expired)
	if err != nil {
		return err
	}
	return c.CheckEntries(ctx, entries, func(_ pack.Entry, _ []byte, err error) error { return err })
}

// look reads all records, and accounts for every object that they keep alive.
func (c *collector) look(ctx context.Context) (*plan, *state.SyncResult, error) {
	p, found, err := c.lookOnce(ctx)
	if errors.Is(err, chunks.ErrDamaged) { // another gc may have just moved what seems to be missing
		clear(c.outlines.broken)
		return c.lookOnce(ctx)
	}
	return p, found, err
}

func (c *collector) lookOnce(ctx context.Context) (*plan, *state.SyncResult, error) {
	found, err := c.syncWithAllTables(ctx)
	if err != nil {
		return nil, nil, err
	}
	holders, err := allHolders(c.Tables)
	if err != nil {
		return nil, nil, err
	}
	if err := c.outlines.load(ctx, holders); err != nil {
		return nil, nil, err
	}
	unnamed, err := c.outlines.unnamedTrees(ctx)
	if err != nil {
		return nil, nil, err
	}
	c.result.Unnamed = len(unnamed)
	p, err := c.outlines.account(ctx, holders, holdersOfTrees(unnamed))
	return p, found, err
}

// account finds the copies of all objects of trees that have been loaded. It fails unless those of whole have them all.
func (o *outlines) account(ctx context.Context, whole, others []holder) (*plan, error) {
	s, err := takeInventory(ctx, o.index, o.objectsOf(slices.Concat(whole, others)...))
	if err != nil {
		return nil, err
	}
	p, err := makePlan(s)
	if err != nil {
		return nil, err
	}
	maps.Copy(o.broken, p.lost)
	damage := o.damage()
	for _, h := range whole {
		if err := damage.inTree(h.layout); err != nil {
			return nil, o.index.Failure(fmt.Errorf("%s is not whole: %w", h.name, err))
		}
	}
	return p, nil
}

// syncWithAllTables fails if the remote may hold more than the index knows.
func (c *collector) syncWithAllTables(ctx context.Context) (*state.SyncResult, error) {
	found, err := c.SyncExisting(ctx)
	if err != nil {
		return nil, err
	}
	if len(found.Flaws) > 0 {
		return nil, damage(c.Describe(found.Flaws[0]))
	}
	if c.options.DryRun {
		return found, nil
	}
	if restored, err := c.RestoreTables(ctx, found, false); restored == 0 || err != nil {
		return found, err
	}
	return c.Sync(ctx)
}

func (c *collector) cutoff() time.Time { return time.Now().Add(-c.options.Grace) }

// withdraw withdraws each pack that holds anything dead, after copying out what is live.
// It also copies out of packs that were withdrawn earlier whatever is needed again.
func (c *collector) withdraw(ctx context.Context, p *plan) (err error) {
	record := &wire.Record{}
	leaving, staying := map[pack.Name]bool{}, p.staying()
	for name, info := range p.packs {
		switch {
		case info.Withdrawn != 0:
			leaving[name] = true
		case info.objects > 0 && staying[name] == info.objects:
		case info.isInFlight(c.cutoff()):
			c.result.Spared++
		default:
			leaving[name] = true
			record.Withdrawn = append(record.Withdrawn, name)
		}
	}
	var entries []pack.Entry
	for key, at := range p.kept {
		if leaving[at.Pack] && !p.isOrphan(at) {
			entries = append(entries, pack.NewEntry(key, at))
		}
		if leaving[at.Pack] || p.isOrphan(at) {
			c.result.Written += at.Length
		}
	}
	if !c.options.DryRun && (c.result.Written > 0 || len(record.Withdrawn) > 0) {
		if record.Claimed, c.result.Written, err = c.rewrite(ctx, p, entries, c.result.Written); err != nil {
			return err
		}
		if _, _, err := c.Publish(ctx, record); err != nil {
			return err
		}
	}
	c.result.Withdrawn = len(record.Withdrawn)
	for _, name := range record.Withdrawn {
		p.packs[name].Withdrawn = cmp.Or(record.Time, time.Now().UnixNano())
	}
	return nil
}

func (c *collector) expired(s *inventory) map[pack.Name]bool {
	names, cutoff := map[pack.Name]bool{}, c.cutoff().UnixNano()
	for name, info := range s.packs {
		if info.Withdrawn != 0 && info.Withdrawn <= cutoff {
			names[name] = true
		}
	}
	return names
}

// deleteTemporaryFiles deletes what killed writers have left in a directory.
func (c *collector) deleteTemporaryFiles(ctx context.Context) error {
	var paths []string
	for _, prefix := range []string{wire.Packs, wire.Tables, wire.Records, wire.Bundles} {
		listed, err := c.ListAll(ctx, prefix)
		if err != nil {
			return err
		}
		for path, stored := range listed {
			if wire.IsUnfinished(path) && stored.Modified.Before(c.cutoff()) {
				paths = append(paths, path)
				c.result.Freed += stored.Size
			}
		}
	}
	if c.options.DryRun {
		return nil
	}
	return c.Delete(ctx, paths)
}

func (c *collector) count(s *inventory, deleted map[pack.Name]bool) {
	for name, info := range s.packs {
		if deleted[name] {
			c.result.Deleted++
			c.result.Freed += info.stored.Size
		} else if info.Withdrawn != 0 {
			c.result.Waiting += info.stored.Size
			if due := time.Unix(0, info.Withdrawn).Add(c.options.Grace); due.After(c.result.Due) {
				c.result.Due = due
			}
		}
	}
}
