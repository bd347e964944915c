package upkeep

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/volume"
)

// ErrNotOwner occurs when a store that may only read a backup would have to write to it.
var ErrNotOwner = errors.New("this store does not write to it")

// listingLasts is how long a writer goes by its ledger before it lists the backup again.
const listingLasts = 6 * time.Hour

// Options adjusts Update.
type Options struct {
	Progress progress.Func
}

// Updated is the result of Update.
type Updated struct {
	// Copied counts the bytes of the packs that have gone to the backup, and Evicted of those that have left the disk.
	Copied  int64 `json:"copied"`
	Evicted int64 `json:"evicted"`
}

// writer is one process's work on a backup. It remembers from one round to the next what costs requests to learn.
type writer struct {
	Options
	repo *repo.Repo
	// inBackground has it make way for reads, and wait for no gc.
	inBackground bool

	settings        link.Settings
	place           *link.Place
	ledger          *ledger.Ledger
	listed, expired time.Time
	essentials      local.Essentials
	pace            pace
	// pinned is as of the last choice of packs to evict.
	pinned local.Needs
	// evicting is held to remove a pack.
	evicting sync.Mutex

	// These are of one round. readBack has when a pack was found whole in the backup.
	mu       sync.Mutex
	readBack map[pack.Name]time.Time
	damage   []string
	result   Updated
	outcome  outcome
	unlock   func()
	// isPutOff says that the round has left work for the next.
	isPutOff bool
}

// Update brings the backup up to date, and then the store within its limit.
func Update(ctx context.Context, r *repo.Repo, options Options) (Updated, error) {
	w := &writer{Options: options, repo: r.Until(ctx)}
	unmark, err := r.MarkTended()
	if err != nil {
		return Updated{}, err
	}
	defer unmark()
	err = w.round(ctx)
	return w.result, err
}

func (w *writer) round(ctx context.Context) error {
	return w.exclusively(ctx, func() error {
		if err := w.update(ctx); err != nil {
			return errors.Join(err, w.evictAfter(ctx, err))
		}
		if err := errors.Join(w.bringPinned(ctx), w.evict(ctx)); err != nil {
			return err
		}
		if err := w.expire(ctx); err != nil || len(w.damage) == 0 {
			return err
		}
		return errors.New(w.damage[0])
	})
}

// evictAfter still makes room after a failure that leaves the backup readable, such as its being full.
func (w *writer) evictAfter(ctx context.Context, failure error) error {
	if ctx.Err() != nil || errors.Is(failure, errDiverged) || errors.Is(failure, errOvertaken) || w.checkOwner(ctx) != nil {
		return nil
	}
	return w.evict(ctx)
}

// exclusively runs work as the only writer of the backup, and notes the outcome for status.
func (w *writer) exclusively(ctx context.Context, work func() error) error {
	if _, err := link.ReadSettings(w.repo.Disk); err != nil { // the lock would create a store
		return err
	}
	var err error
	if w.unlock, err = w.repo.LockBackup(); err != nil {
		return err
	}
	defer func() { w.unlock() }()
	w.readBack, w.damage, w.result, w.isPutOff = map[pack.Name]time.Time{}, nil, Updated{}, false
	w.outcome = readOutcome(w.repo)
	if err = w.open(ctx); err == nil {
		err = work()
	}
	if errors.Is(err, errOvertaken) {
		w.ledger, w.isPutOff = nil, true
		return nil
	}
	if err != nil && !slices.Contains(w.damage, err.Error()) {
		w.ledger = nil
	}
	if ctx.Err() == nil && !errors.Is(err, link.ErrNone) {
		w.noteEnd(err)
	}
	return err
}

// errOvertaken ends a round in the background during which another process has changed the backup.
var errOvertaken = errors.New("another process has had its turn")

// giveTurn lets in a command that waits for the lock, as a round in the background may take days.
func (w *writer) giveTurn(ctx context.Context) error {
	if !w.inBackground {
		return nil
	}
	w.unlock()
	unlock, err := w.repo.LockBackup()
	if err != nil {
		return errOvertaken // the next round meets the cause
	}
	w.unlock = unlock
	settings, err := link.ReadSettings(w.repo.Disk)
	if err != nil || !settings.IsSamePlace(w.settings) || settings.Claim != w.settings.Claim {
		return errOvertaken
	}
	if isCurrent, _ := w.ledger.IsCurrent(ctx, settings.Claim.Number); !isCurrent {
		return errOvertaken
	}
	return nil
}

// open makes sure that the store may write, and that the ledger is the backup's.
func (w *writer) open(ctx context.Context) error {
	settings, err := link.ReadSettings(w.repo.Disk)
	if err != nil {
		return err
	}
	if w.ledger == nil || !settings.IsSamePlace(w.settings) || settings.Claim != w.settings.Claim || time.Since(w.listed) > listingLasts {
		w.ledger = nil
		if w.place, err = link.Open(ctx, settings); err != nil {
			return link.Unreachable(settings.URL, err)
		}
	}
	w.settings = settings
	owner, err := checkOwner(ctx, w.repo, settings, w.place)
	if err != nil {
		return err
	}
	if owner.Number > settings.Claim.Number { // its own takeover was interrupted
		if err := changeSettings(w.repo, func(s *link.Settings) error { s.Claim = owner; return nil }); err != nil {
			return err
		}
		w.settings.Claim, w.ledger = owner, nil
	}
	if w.ledger != nil {
		if isCurrent, err := w.ledger.IsCurrent(ctx, settings.Claim.Number); isCurrent || err != nil {
			return err
		}
	}
	if w.ledger, err = ledger.Load(ctx, w.place); err != nil {
		return err
	}
	w.listed = time.Now()
	w.dropMissing()
	return nil
}

// dropMissing has the packs and records that the listing lacks count no more, so that they are copied again.
func (w *writer) dropMissing() {
	for name, p := range w.ledger.Packs {
		objects := w.ledger.Objects
		if objects[name.Path()].Size != p.Size || objects[name.OutlinePath()].Size < p.Outline {
			delete(w.ledger.Packs, name)
			w.ledger.Restart(fmt.Errorf("the backup's %s is missing or cut short", name.Path()))
		}
	}
	for _, s := range w.ledger.Whole {
		if w.ledger.Objects[s.JournalPath()].Size < s.Journal.Size {
			w.ledger.Restart(fmt.Errorf("the backup's %s is missing or cut short", s.JournalPath()))
		}
	}
}

func (w *writer) checkOwner(ctx context.Context) error {
	_, err := checkOwner(ctx, w.repo, w.settings, w.place)
	return err
}

// checkOwner returns the claim that counts, and fails unless that is the store's.
func checkOwner(ctx context.Context, r *repo.Repo, settings link.Settings, place *link.Place) (link.Claim, error) {
	owner, err := place.Owner(ctx)
	if err != nil {
		return owner, err
	}
	identity, err := volume.Identity(r.Dir())
	const cure = "`tensorfs backup --take-over` makes it this store's"
	switch {
	case err != nil:
		return owner, err
	case settings.Claim.Store == "":
		return owner, fmt.Errorf("the backup %v has only been recovered from, so %w: %s", place, ErrNotOwner, cure)
	case settings.Claim.Store != identity:
		return owner, fmt.Errorf("the backup %v is that of the store which this one is a copy of, so %w: if that is gone, %s", place, ErrNotOwner, cure)
	case owner.Store != identity:
		return owner, takenOver{fmt.Errorf("the backup %v has been taken over by %s, so %w any more: "+
			"`tensorfs backup --stop` brings back what is evicted, and should be run within a week", place, place.About(ctx, owner), ErrNotOwner)}
	}
	return owner, nil
}

type takenOver struct{ error }

func (t takenOver) Unwrap() error { return t.error }

// expire follows a fresh listing, and an update that has left nothing out.
func (w *writer) expire(ctx context.Context) error {
	if w.expired.After(w.listed) || len(w.damage) > 0 {
		return nil
	}
	if err := w.checkOwner(ctx); err != nil {
		return err
	}
	w.expired = time.Now()
	if err := w.ledger.Expire(ctx, time.Now()); err != nil && ctx.Err() == nil { // the backup is whole all the same
		slog.Warn("what the store has freed cannot be deleted from the backup: " + err.Error())
	}
	return ctx.Err()
}
