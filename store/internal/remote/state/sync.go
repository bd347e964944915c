package state

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
)

const (
	// clockSlack is how far a pusher's clock may be off before its records wait for the hourly listing.
	clockSlack = 5 * time.Minute
	// maxSurveys is how often a sync starts again because others are merging.
	maxSurveys = 20
)

var errStale = errors.New("the remote has lost objects")

// Sync brings the index up to date, and returns what it has found.
func (m *Index) Sync(ctx context.Context) (*SyncResult, error) {
	defer m.takeTurn()()
	start := time.Now()
	s, err := m.catchUp(ctx)
	return s, m.noteSync(start, err)
}

// SyncExisting is Sync, but fails if nothing has been pushed to the remote.
func (m *Index) SyncExisting(ctx context.Context) (*SyncResult, error) {
	found, err := m.Sync(ctx)
	if err == nil && !m.Exists() {
		return nil, m.NoRemote()
	}
	return found, err
}

func (m *Index) takeTurn() (end func()) {
	m.syncing <- struct{}{}
	return func() { <-m.syncing }
}

// seekReplacement is Sync the first time that a pack fails, since its objects
// may have moved without a record that a poll would see. After that it is Poll.
func (m *Index) seekReplacement(ctx context.Context, failed pack.Name) error {
	asked := time.Now()
	defer m.takeTurn()()
	if m.sought[failed] {
		return m.poll(ctx, asked)
	}
	start := time.Now()
	_, err := m.catchUp(ctx)
	m.sought[failed] = err == nil
	return m.noteSync(start, err)
}

// Poll is Sync if the latest records have news, and otherwise costs one listing.
// Callers that wait together share a poll.
func (m *Index) Poll(ctx context.Context) error {
	asked := time.Now()
	defer m.takeTurn()()
	return m.poll(ctx, asked)
}

func (m *Index) poll(ctx context.Context, asked time.Time) error {
	if m.synced.After(asked) {
		return nil
	}
	if m.failedAt.After(asked) {
		return m.failure
	}
	start := time.Now()
	prefixes, isHourly := m.prefixesToPoll(start)
	news, err := m.hasNews(ctx, prefixes, nil)
	if err == nil && !news {
		err = m.follow()
	}
	if news || needsReset(err) {
		_, err = m.catchUp(ctx)
	}
	if err == nil && isHourly {
		m.listedAll = start
	}
	return m.noteSync(start, err)
}

// Recheck is Sync if there is any new bundle, or any new record but those in own.
func (m *Index) Recheck(ctx context.Context, own []string) error {
	news, err := m.hasNews(ctx, allNews, own)
	if news || needsReset(err) {
		_, err = m.Sync(ctx)
	}
	return err
}

func (m *Index) noteSync(start time.Time, err error) error {
	if err != nil {
		m.failure, m.failedAt = err, time.Now()
	} else {
		m.synced = start
	}
	return err
}

// allNews has bundles last, since a merge writes one before it deletes records.
var allNews = []string{wire.Records, wire.Bundles}

func (m *Index) prefixesToPoll(now time.Time) (prefixes []string, isHourly bool) {
	if now.Sub(m.listedAll) > time.Hour {
		return allNews, true
	}
	for hour := m.synced.Add(-clockSlack).Truncate(time.Hour); hour.Before(now.Add(clockSlack)); hour = hour.Add(time.Hour) {
		prefixes = append(prefixes, wire.RecordsOf(hour))
	}
	return prefixes, false
}

func (m *Index) hasNews(ctx context.Context, prefixes, except []string) (bool, error) {
	for _, prefix := range prefixes {
		listed, err := m.list(ctx, prefix)
		if err != nil {
			return false, err
		}
		known, err := m.knownUnder(prefix)
		if err != nil {
			return false, err
		}
		for _, name := range slices.Concat(known, except) {
			delete(listed, name)
		}
		if len(listed) > 0 {
			return true, nil
		}
	}
	return false, nil
}

func (m *Index) knownUnder(prefix string) ([]string, error) {
	if prefix == wire.Bundles {
		bundles, err := m.index().Bundles()
		return slices.Collect(maps.Keys(bundles)), err
	}
	seen, err := m.index().Seen(prefix)
	return slices.Collect(maps.Keys(seen)), err
}

func needsReset(err error) bool {
	return errors.Is(err, errStale) || errors.Is(err, tables.ErrMissing) || errors.Is(err, tables.ErrCorrupt)
}

// catchUp starts from nothing if the index is damaged, or has a record that the remote has lost.
func (m *Index) catchUp(ctx context.Context) (*SyncResult, error) {
	start := time.Now()
	s, err := m.takeIn(ctx)
	if needsReset(err) {
		if err = m.reset(); err == nil {
			s, err = m.takeIn(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	m.listedAll = start
	return s, nil
}

func (m *Index) takeIn(ctx context.Context) (s *SyncResult, err error) {
	in := newIntake(m)
	for range maxSurveys {
		if s, err = m.survey(ctx); err == nil {
			err = in.read(ctx, s)
		}
		if !errors.Is(err, errChanging) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if err := in.finish(s); err != nil {
		return nil, err
	}
	return s, m.follow()
}
