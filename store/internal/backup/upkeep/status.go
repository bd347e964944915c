package upkeep

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
)

const (
	outcomeFile = link.Dir + "/outcome"
	// sendingFile is there while the backup may have later records of this store than the outcome says.
	sendingFile = link.Dir + "/sending"
	// mostBehind is how old a change may get before it is a failure that the backup lacks it.
	mostBehind = 24 * time.Hour
	// askPatience is how long a status waits for the backup.
	askPatience = 5 * time.Second
)

// outcome is what the last round has left for a status. Without it, nothing counts as backed up.
type outcome struct {
	// Began is when the backup was set up.
	Began time.Time `json:"began"`
	// Record is the last one that the backup has, as of Time.
	Record uint64    `json:"record"`
	Time   time.Time `json:"time"`
	// State is the newest state in the backup that the store knows of.
	State string `json:"state"`
	// Ended is when the last round did, and Error why, if it failed.
	Ended  time.Time `json:"ended"`
	Error  string    `json:"error,omitempty"`
	Damage []string  `json:"damage,omitempty"`
	// Diverged stays until a takeover, as a rollup may replace the record that has shown it.
	Diverged bool `json:"diverged,omitempty"`
	// Stamps are as the round has last seen them.
	Stamps stamps `json:"stamps"`
}

func readOutcome(r *repo.Repo) (o outcome) {
	text, err := r.Disk.ReadFile(outcomeFile)
	if err != nil || json.Unmarshal(text, &o) != nil {
		return outcome{}
	}
	return o
}

// write leaves the old one on a failure, which only understates what the backup has. The caller holds the backup's lock.
func (o outcome) write(r *repo.Repo) (isWritten bool) {
	const temp = outcomeFile + ".next"
	text, err := json.Marshal(o)
	return err == nil && r.Disk.Remove(temp) == nil && r.Disk.WriteFile(outcomeFile, temp, text) == nil
}

// NoteRecovered says that the backup has all of a new store.
func NoteRecovered(r *repo.Repo, from *ledger.Ledger) {
	outcome{Record: from.Newest().Journal.Record, Time: from.Newest().Time, State: from.Last(), Ended: time.Now()}.write(r)
}

// noteSending may fail, as a failing disk needs its backup most. At worst the store is then taken for rolled back.
func (w *writer) noteSending() {
	_ = cmp.Or(w.repo.Disk.Touch(sendingFile), w.repo.Disk.Sync(link.Dir))
}

// noteCurrent does not wait for the round's end, as evicting may take long.
func (w *writer) noteCurrent(now moment) {
	o := &w.outcome
	o.State = w.ledger.Last()
	o.Record, o.Time, o.Error, o.Damage = now.journal.Record, now.time, "", w.damage
	if o.write(w.repo) {
		_ = w.repo.Disk.Remove(sendingFile) // or the next round does
	}
}

func (w *writer) noteEnd(failure error) {
	o := &w.outcome
	if o.Ended, o.Error = time.Now(), ""; failure != nil {
		o.Error = failure.Error()
	}
	if len(w.damage) > 0 {
		o.Damage = w.damage
	}
	o.write(w.repo)
}

// Status says how a store's backup stands.
type Status struct {
	URL string `json:"url"`
	// Current says that it has every change that the store has committed. It has all that there was at AsOf.
	Current bool      `json:"current"`
	AsOf    time.Time `json:"as_of,omitzero"`
	// BehindSince is the time of the oldest change that it lacks, and BehindBytes about what is left to copy.
	BehindSince time.Time `json:"behind_since,omitzero"`
	BehindBytes int64     `json:"behind_bytes"`
	// IsRecovered says that the store has been made from it, and has not taken it over.
	IsRecovered bool `json:"recovered"`
	// Problem says why it is not being kept current, and Damage what it or the store is known to have lost.
	Problem string   `json:"problem,omitempty"`
	Damage  []string `json:"damage"`
	// Healthy is false once it is a day behind, has been taken over or is ahead of the store, and while data cannot be read.
	Healthy bool `json:"healthy"`
	// Local is what the store takes on its disk, MaxLocal its limit or 0, and Evicted what only the backup has.
	Local    int64    `json:"local"`
	MaxLocal int64    `json:"max_local"`
	Evicted  int64    `json:"evicted"`
	Pins     []string `json:"pins"`
}

// StatusOf fails with link.ErrNone for a store that needs no backup and has none. With ask, it finds out whether the backup answers.
func StatusOf(ctx context.Context, r *repo.Repo, ask bool) (s Status, err error) {
	settings, missing := link.ReadSettings(r.Disk)
	if missing != nil && !r.Backup.Evicts() {
		return s, missing
	}
	o := readOutcome(r) // before the store's state, so that nothing counts that came later
	s = Status{URL: settings.URL, AsOf: o.Time, Problem: o.Error, Damage: append([]string{}, o.Damage...), MaxLocal: settings.MaxLocal, Pins: append([]string{}, settings.Pins...)}
	if slices.Contains(s.Damage, s.Problem) {
		s.Problem = ""
	}
	if err := s.measure(r, o); err != nil {
		return s, err
	}
	if missing != nil && s.Evicted == 0 {
		return s, missing
	} else if missing != nil {
		s.Problem = "the store has evicted data, and no longer knows where to: run `tensorfs backup URL` again"
		return s, nil
	}
	s.IsRecovered = settings.Claim.Store == ""
	s.Healthy = len(s.Damage) == 0 && !o.Diverged && (s.Current || time.Since(s.BehindSince) <= mostBehind)
	if ask {
		s.ask(ctx, r, settings)
	}
	return s, ctx.Err()
}

func (s *Status) measure(r *repo.Repo, o outcome) error {
	state, err := r.Refresh()
	if err != nil {
		return err
	}
	space, err := local.Measure(r)
	if err != nil {
		return err
	}
	s.Local, s.Current = space.Total, !o.Time.IsZero() && !o.Diverged && o.Record == state.Applied
	if !s.Current {
		s.BehindSince = behindSince(r, o)
	}
	for _, p := range space.Packs {
		if !s.Current && !p.WasEvicted && p.Arrived.After(o.Time) {
			s.BehindBytes += p.Size
		}
	}
	s.Evicted, err = local.EvictedSize(r)
	return err
}

// behindSince counts from when the backup was set up, if it has never been whole.
func behindSince(r *repo.Repo, o outcome) time.Time {
	if o.Time.IsZero() {
		return cmp.Or(o.Began, time.Unix(0, 0))
	}
	if record, _, err := journal.Read(r.Disk, o.Record+1); err == nil {
		return time.Unix(record.Time, 0)
	}
	return o.Time
}

func (s *Status) ask(ctx context.Context, r *repo.Repo, settings link.Settings) {
	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	place, err := link.Open(ctx, settings)
	if err == nil {
		_, err = checkOwner(ctx, r, settings, place.Once())
	}
	if errors.Is(err, context.DeadlineExceeded) {
		err = link.Unreachable(settings.URL, fmt.Errorf("no answer for %v", askPatience))
	}
	_, isTaken := errors.AsType[takenOver](err)
	if err != nil {
		s.Problem = err.Error()
		s.Healthy = s.Healthy && !isTaken && (s.Evicted == 0 || errors.Is(err, ErrNotOwner))
	} else if s.Current && strings.Contains(s.Problem, chunks.ErrUnreachable.Error()) { // it is back
		s.Problem = ""
	}
}
