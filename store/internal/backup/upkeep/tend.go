package upkeep

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

const (
	// poll is how often the store is looked at.
	poll = time.Second
	// Changes gather for firstPause after a round that has copied some. After failures that doubles, up to longestPause.
	firstPause, longestPause = 5 * time.Second, 30 * time.Second
)

// stamps are the times of what changes without a record: by a fetch, by gc's deleting, or by a setting.
type stamps [3]int64

func stampsOf(r *repo.Repo) (s stamps) {
	for i, path := range []string{pack.Dir, pack.OutlineDir, link.SettingsFile} {
		if info, err := r.Disk.Stat(path); err == nil {
			s[i] = info.ModTime().UnixNano()
		}
	}
	return s
}

// isDue reports whether a store has a backup to write to, and a round after o would have work.
func isDue(r *repo.Repo, o outcome) bool {
	if settings, err := link.ReadSettings(r.Disk); err != nil || settings.Claim.Store == "" {
		return false
	}
	state, err := r.Refresh()
	hasFailed := o.Error != "" && !slices.Contains(o.Damage, o.Error) // another try cures no damage
	return err != nil || state.Applied != o.Record || hasFailed || o.Stamps != stampsOf(r) || time.Since(o.Ended).Abs() > listingLasts
}

// NeedsTending reports whether a round is due that no process is going to run, and that has not just failed.
func NeedsTending(r *repo.Repo) bool {
	o := readOutcome(r)
	return isDue(r, o) && !r.IsTended() && (o.Error == "" || time.Since(o.Ended).Abs() > longestPause)
}

// Tend runs a round whenever one is due, until ctx ends or the store has no backup.
// Once finish is closed it also ends when none is due, or one fails.
func Tend(ctx context.Context, r *repo.Repo, log *slog.Logger, finish <-chan struct{}) error {
	t := &tender{writer: &writer{repo: r.Until(ctx), inBackground: true}, log: log, said: readOutcome(r).Error}
	for {
		unmark, err := r.MarkTended()
		if err != nil {
			return err
		}
		err = t.tend(ctx, finish)
		// Whoever commits from now on starts another process.
		if unmark(); err != nil || !t.isDue() {
			return err
		}
	}
}

type tender struct {
	*writer
	log *slog.Logger
	// said is the last failure that has been logged, and failures counts those in a row.
	said     string
	failures int
}

func (t *tender) isDue() bool {
	o := readOutcome(t.repo)
	if o.Ended.Before(t.outcome.Ended) { // the disk was full
		o = t.outcome
	}
	return t.isPutOff || isDue(t.repo, o)
}

func (t *tender) tend(ctx context.Context, finish <-chan struct{}) error {
	for {
		pause := poll
		if _, err := link.ReadSettings(t.repo.Disk); err != nil {
			return err
		}
		if t.isDue() {
			record := t.outcome.Record
			err := t.round(ctx)
			if t.note(ctx, err); err != nil && isClosed(finish) {
				return err
			}
			if err != nil || t.isPutOff || t.outcome.Record != record {
				pause = min(firstPause<<min(t.failures, 8), longestPause)
			}
		}
		isFinishing := isClosed(finish)
		if isFinishing && !t.isDue() {
			return nil
		}
		wake := finish
		if isFinishing {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-wake:
		case <-time.After(pause):
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// note logs only what has changed.
func (t *tender) note(ctx context.Context, err error) {
	switch {
	case ctx.Err() != nil || errors.Is(err, link.ErrNone):
	case err == nil:
		if t.said != "" {
			t.log.Info("the backup is current again")
		}
		t.said, t.failures = "", 0
	default:
		if err.Error() != t.said {
			t.log.Error("the backup is not being kept current", "error", err)
		}
		t.said = err.Error()
		t.failures++
	}
}
