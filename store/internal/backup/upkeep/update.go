package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zeebo/blake3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/progress"
)

// groupSize is how much is copied before a state says so. Eviction need not wait for more.
const groupSize = 32 * pack.TargetSize

var errDiverged = errors.New("has changes that this store lacks, as if this were an older copy of it: " +
	"`tensorfs recover` gets them into a new store, and `tensorfs backup --take-over` gives them up")

// moment is a store between two commits.
type moment struct {
	time    time.Time
	packs   []pack.Name
	journal ledger.Journal
	// records has the encodings of those from the last rollup on, or else of those after continues.
	records   []byte
	continues *ledger.Journal
}

// update copies all that the store has now. It starts again if gc takes a pack before that is copied.
func (w *writer) update(ctx context.Context) error {
	for {
		now, err := w.moment()
		if err != nil {
			return err
		}
		copied, err := w.copyPacks(ctx, now)
		if err == nil {
			err = w.conclude(ctx, now, copied)
		}
		if !errors.Is(err, errOutdated) {
			return err
		}
	}
}

func (w *writer) moment() (now moment, err error) {
	r := w.repo
	err = r.WithoutGC(func() error {
		return r.Commit(func(*journal.Record) error {
			state, err := r.Indexed.State()
			if err != nil {
				return err
			}
			now = moment{time: time.Now(), journal: ledger.Journal{Record: state.Applied}, continues: w.ledger.Continues(w.settings.Claim.Number)}
			first := max(1, state.Rollup)
			if now.continues != nil {
				first, now.journal.Last = max(first, now.continues.Record+1), now.continues.Last
			}
			if err := w.checkSameHistory(state.Applied); err != nil {
				return err
			}
			for number := first; number <= state.Applied; number++ {
				_, encoded, err := journal.Read(r.Disk, number)
				if journal.IsLost(err) {
					return fmt.Errorf("%s is damaged or missing: run `tensorfs reindex`", journal.Path(number))
				} else if err != nil {
					return err
				}
				now.records, now.journal.Last = append(now.records, encoded...), blake3.Sum256(encoded)
			}
			now.packs, err = pack.List(r.Disk)
			return err
		})
	})
	return now, err
}

// checkSameHistory keeps a store that has been rolled back, as with its machine, from replacing newer data.
func (w *writer) checkSameHistory(last uint64) error {
	newest := w.ledger.Newest()
	if !w.outcome.Diverged && newest != nil && newest.Claim == w.settings.Claim.Number && newest.Journal.Record > 0 {
		w.outcome.Diverged = newest.Journal.Record > last || !w.mayHaveSent(newest.Journal)
	}
	if w.outcome.Diverged {
		return fmt.Errorf("the backup %v %w", w.place, errDiverged)
	}
	return nil
}

// mayHaveSent goes by the store's memory of its rounds once a rollup has replaced the record.
func (w *writer) mayHaveSent(theirs *ledger.Journal) bool {
	if _, encoded, err := journal.Read(w.repo.Disk, theirs.Record); err == nil {
		return blake3.Sum256(encoded) == theirs.Last
	}
	isSending, err := w.repo.Disk.Exists(sendingFile)
	return isSending || err != nil || w.outcome.Time.IsZero() || theirs.Record <= w.outcome.Record
}

// copyPacks returns those that it has copied, and that no state has yet.
func (w *writer) copyPacks(ctx context.Context, now moment) (copied map[pack.Name]ledger.Pack, err error) {
	sizes, left := map[pack.Name]int64{}, int64(0)
	var names []pack.Name
	for _, name := range now.packs {
		if _, counts := w.ledger.Packs[name]; !counts {
			sizes[name], _ = pack.SizeOf(w.repo.Disk, name) // the copying finds out
			names, left = append(names, name), left+sizes[name]
		}
	}
	if slices.ContainsFunc(names, func(name pack.Name) bool { return local.MayHaveOutline(sizes[name]) }) {
		if err := w.essentials.Update(ctx, w.repo); err != nil {
			return nil, err
		}
	}
	advance := progress.Counter(w.Progress, left)
	for {
		var group []pack.Name
		for size := int64(0); len(names) > 0 && size < groupSize; names = names[1:] {
			group, size = append(group, names[0]), size+max(sizes[names[0]], object.ChunkSize)
		}
		copied = map[pack.Name]ledger.Pack{}
		err := w.eachPack(ctx, group, sizes, func(ctx context.Context, name pack.Name) error {
			p, err := w.secure(ctx, name)
			w.mu.Lock()
			defer w.mu.Unlock()
			if advance(sizes[name]); err == nil {
				copied[name] = p
			}
			return w.tolerateLost(err)
		})
		if err == nil && len(names) == 0 {
			return copied, nil
		} else if err != nil && !errors.Is(err, errOutdated) {
			return nil, err
		}
		if err := cmp.Or(w.append(ctx, ledger.Change{Time: time.Now(), Packs: copied}), err); err != nil {
			return nil, err
		}
		if err := w.evict(ctx); err != nil {
			return nil, err
		}
		if err := w.giveTurn(ctx); err != nil {
			return nil, err
		}
	}
}

// tolerateLost lets all else be copied although a pack cannot be. It needs w.mu.
func (w *writer) tolerateLost(err error) error {
	if !errors.Is(err, local.ErrLost) && !errors.Is(err, errNoSoundCopy) {
		return err
	}
	w.damage = append(w.damage, err.Error())
	return nil
}

// eachPack works on a few large packs at once, or on many small ones.
func (w *writer) eachPack(ctx context.Context, names []pack.Name, sizes map[pack.Name]int64, work func(context.Context, pack.Name) error) error {
	const largest = 4
	room := semaphore.NewWeighted(6 * largest)
	if w.inBackground {
		room = semaphore.NewWeighted(3 * largest)
	}
	workers, failed := errgroup.WithContext(ctx)
	for _, name := range names {
		weight := min(largest, 1+sizes[name]/(link.PieceSize/4))
		if room.Acquire(failed, weight) != nil {
			break
		}
		workers.Go(func() error {
			defer room.Release(weight)
			return work(failed, name)
		})
	}
	return cmp.Or(workers.Wait(), ctx.Err())
}

// append checks the claim first, as the disk may have been unmounted, or the backup taken over, since the round began.
func (w *writer) append(ctx context.Context, change ledger.Change) error {
	if err := w.checkOwner(ctx); err != nil {
		return err
	}
	return w.ledger.Append(ctx, w.settings.Claim.Number, change)
}

// conclude writes the state with which the backup has all of a moment.
func (w *writer) conclude(ctx context.Context, now moment, copied map[pack.Name]ledger.Pack) error {
	change := ledger.Change{Time: now.time, Packs: copied}
	if now.continues != nil && w.ledger.Continues(w.settings.Claim.Number) == nil { // the next state needs the whole journal
		return cmp.Or(w.append(ctx, change), errOutdated)
	}
	var err error
	if change.Freed, err = w.freedSince(now); err != nil {
		return err
	}
	if change.Journal, change.Records = &now.journal, now.records; now.continues == nil || len(change.Records)+len(change.Packs)+len(change.Freed) > 0 {
		w.noteSending()
		if err := w.append(ctx, change); err != nil {
			return err
		}
	}
	w.noteCurrent(now)
	return nil
}

// freedSince returns the packs that the backup has and the store does not, unless the store may have lost them.
func (w *writer) freedSince(now moment) ([]pack.Name, error) {
	has := map[pack.Name]bool{}
	for _, name := range now.packs {
		has[name] = true
	}
	gone := slices.DeleteFunc(slices.AppendSeq(w.ledger.Strays(), maps.Keys(w.ledger.Packs)), func(name pack.Name) bool { return has[name] })
	if len(gone) == 0 {
		return nil, nil
	}
	err := w.repo.WithoutGC(w.checkWhole)
	if errors.Is(err, chunks.ErrDamaged) {
		w.damage = append(w.damage, "the store has lost data that the backup may have: run `tensorfs verify --repair`")
		return nil, nil
	}
	return gone, err
}

func (w *writer) checkWhole() error {
	for _, err := range w.repo.Indexed.Skipped() {
		return cmp.Or(err, chunks.ErrDamaged)
	}
	var layouts []object.Key
	for hold, err := range w.repo.Indexed.Holds(nil) {
		if err != nil {
			return err
		}
		layouts = append(layouts, object.LayoutKey(hold.Layout))
	}
	walk := w.repo.NewWalk()
	walk.Err = w.repo.Context().Err
	return walk.Visit(layouts...)
}
