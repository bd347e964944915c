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
	// maxListings is how often a sync starts again because others are merging.
	maxListings = 20
)

var errStale = errors.New("the remote has lost objects")

// Sync brings the index up to date, and returns what it has found.
func (idx *Index) Sync(ctx context.Context) (*SyncResult, error) {
	defer idx.lockSync()()
	start := time.Now()
	s, err := idx.catchUp(ctx)
	return s, idx.noteSync(start, err)
}

// SyncExisting is Sync, but fails if nothing has been pushed to the remote.
func (idx *Index) SyncExisting(ctx context.Context) (*SyncResult, error) {
	found, err := idx.Sync(ctx)
	if err == nil && !idx.Exists() {
		return nil, idx.NoRemote()
	}
	return found, err
}

func (idx *Index) lockSync() (unlock func()) {
	idx.syncing <- struct{}{}
	return func() { <-idx.syncing }
}

// findReplacement is Sync the first time that a pack fails, since its objects
// may have moved without a record that a poll would see. After that it is Poll.
func (idx *Index) findReplacement(ctx context.Context, failed pack.Name) error {
	asked := time.Now()
	defer idx.lockSync()()
	if idx.searched[failed] {
		return idx.poll(ctx, asked)
	}
	start := time.Now()
	_, err := idx.catchUp(ctx)
	idx.searched[failed] = err == nil
	return idx.noteSync(start, err)
}

// Poll is Sync if the latest records have news, and otherwise costs one listing.
// Callers that wait together share a poll.
func (idx *Index) Poll(ctx context.Context) error {
	asked := time.Now()
	defer idx.lockSync()()
	return idx.poll(ctx, asked)
}

func (idx *Index) poll(ctx context.Context, asked time.Time) error {
	if idx.synced.After(asked) {
		return nil
	}
	if idx.failedAt.After(asked) {
		return idx.failure
	}
	start := time.Now()
	prefixes, isHourly := idx.prefixesToPoll(start)
	news, err := idx.hasNews(ctx, prefixes, nil)
	if err == nil && !news {
		err = idx.follow()
	}
	if news || needsReset(err) {
		_, err = idx.catchUp(ctx)
	}
	if err == nil && isHourly {
		idx.listedAll = start
	}
	return idx.noteSync(start, err)
}

// Recheck is Sync if there is any new bundle, or any new record but those in own.
func (idx *Index) Recheck(ctx context.Context, own []string) error {
	news, err := idx.hasNews(ctx, allNews, own)
	if news || needsReset(err) {
		_, err = idx.Sync(ctx)
	}
	return err
}

func (idx *Index) noteSync(start time.Time, err error) error {
	if err != nil {
		idx.failure, idx.failedAt = err, time.Now()
	} else {
		idx.synced = start
	}
	return err
}

// allNews has bundles last, since a merge writes one before it deletes records.
var allNews = []string{wire.Records, wire.Bundles}

func (idx *Index) prefixesToPoll(now time.Time) (prefixes []string, isHourly bool) {
	if now.Sub(idx.listedAll) > time.Hour {
		return allNews, true
	}
	for hour := idx.synced.Add(-clockSlack).Truncate(time.Hour); hour.Before(now.Add(clockSlack)); hour = hour.Add(time.Hour) {
		prefixes = append(prefixes, wire.RecordsOf(hour))
	}
	return prefixes, false
}

func (idx *Index) hasNews(ctx context.Context, prefixes, except []string) (bool, error) {
	for _, prefix := range prefixes {
		listed, err := idx.list(ctx, prefix)
		if err != nil {
			return false, err
		}
		known, err := idx.knownUnder(prefix)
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

func (idx *Index) knownUnder(prefix string) ([]string, error) {
	if prefix == wire.Bundles {
		bundles, err := idx.index().Bundles()
		return slices.Collect(maps.Keys(bundles)), err
	}
	seen, err := idx.index().Seen(prefix)
	return slices.Collect(maps.Keys(seen)), err
}

func needsReset(err error) bool {
	return errors.Is(err, errStale) || errors.Is(err, tables.ErrMissing) || errors.Is(err, tables.ErrCorrupt)
}

// catchUp starts from nothing if the index is damaged, or has a record that the remote has lost.
func (idx *Index) catchUp(ctx context.Context) (*SyncResult, error) {
	start := time.Now()
	s, err := idx.loadNew(ctx)
	if needsReset(err) {
		if err = idx.reset(); err == nil {
			s, err = idx.loadNew(ctx)
		}
	}
	if err != nil {
		return nil, err
	}
	idx.listedAll = start
	return s, nil
}

func (idx *Index) loadNew(ctx context.Context) (s *SyncResult, err error) {
	l := newLoader(idx)
	for range maxListings {
		if s, err = idx.listRemote(ctx); err == nil {
			err = l.read(ctx, s)
		}
		if !errors.Is(err, errChanging) {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if err := l.finish(s); err != nil {
		return nil, err
	}
	return s, idx.follow()
}
