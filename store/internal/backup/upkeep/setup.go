package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
	"tensorfs/store/internal/userfiles/volume"
	"tensorfs/store/realpath"
)

// Target is where SetUp puts a backup.
type Target struct {
	// URL is as for package remote. If it is "", the store's stays.
	URL string
	// Variables, as NAME=VALUE, are set whenever any process opens the URL. They are written down in the store.
	Variables []string
	// TakeOver takes the backup from another store, which this one has been recovered from or is a copy of.
	TakeOver bool
	// Force does so even if that store has backed up changes since. They are kept for a week.
	Force bool
}

// SetUp gives a store a backup, and creates the store if need be. Update then copies.
func SetUp(ctx context.Context, r *repo.Repo, target Target) error {
	r = r.Until(ctx)
	old, none := link.ReadSettings(r.Disk)
	if none != nil && (target.URL == "" || !errors.Is(none, link.ErrNone)) {
		return none
	} else if target.URL == "" {
		target.URL, target.Variables = old.URL, old.Variables
	}
	wanted, place, err := link.Locate(ctx, target.URL, target.Variables)
	if err != nil {
		return err
	}
	if err := checkApart(r, place); err != nil {
		return err
	}
	unlock, err := r.LockBackup()
	if err != nil {
		return err
	}
	defer unlock()
	isMove := wanted.URL != old.URL
	if wanted.Claim, err = claim(ctx, r, place, target, isMove); err != nil {
		return err
	}
	if isMove || wanted.Claim != old.Claim {
		if err := r.Disk.Remove(outcomeFile); err != nil {
			return err
		}
	}
	if err := changeSettings(r, func(s *link.Settings) error {
		s.URL, s.Variables, s.Claim = wanted.URL, wanted.Variables, wanted.Claim
		return nil
	}); err != nil {
		return err
	}
	if readOutcome(r).Began.IsZero() {
		outcome{Began: time.Now()}.write(r)
	}
	return nil
}

// checkApart refuses a directory that would be lost with the store, or be backed up into itself.
func checkApart(r *repo.Repo, place *link.Place) error {
	dir, isDir := place.Dir()
	if !isDir {
		return nil
	}
	liesIn := func(outer, inner string) bool {
		relative, err := filepath.Rel(realpath.Key(outer), realpath.Key(inner))
		return err == nil && filepath.IsLocal(relative)
	}
	if liesIn(r.Dir(), dir) || liesIn(filepath.Join(dir, link.Top), r.Dir()) {
		return fmt.Errorf("%s and the store %s lie one in the other: choose a directory on another disk", dir, r.Dir())
	}
	folders, err := holdings.List(r.Latest)
	for _, f := range folders {
		if liesIn(f.Path, dir) {
			return fmt.Errorf("%s lies in the adopted folder %s: choose a directory on another disk", dir, f.Path)
		}
	}
	return err
}

// claim returns the store's claim to a place, which it makes if it may. isNew says that the store's backup is elsewhere, or nowhere.
func claim(ctx context.Context, r *repo.Repo, place *link.Place, target Target, isNew bool) (ours link.Claim, err error) {
	takeOver := target.TakeOver
	if ours.Store, err = volume.Identity(r.Dir()); err != nil {
		return ours, err
	}
	claims, err := place.Claims(ctx)
	if err != nil {
		return ours, err
	}
	held, err := ledger.Load(ctx, place)
	if err != nil {
		return ours, err
	}
	var owner link.Claim
	if len(claims) > 0 {
		owner = claims[0]
	}
	isVacant, isOurs := len(claims) == 0 && held.IsEmpty(), len(claims) == 1 && owner.Store == ours.Store
	switch {
	case isVacant && !isNew:
		_, err := place.Owner(ctx)
		return ours, fmt.Errorf("%w: if it is gone for good, run `tensorfs backup --stop` first", err)
	case !isVacant && !isOurs && !takeOver:
		return ours, fmt.Errorf("%v is the backup of %s: choose another place; or `tensorfs recover` from it, and then give --take-over", place, place.About(ctx, owner))
	}
	if err := checkRelated(r, place, held, isNew, isOurs); err != nil {
		return ours, err
	}
	o, newest := readOutcome(r), held.Newest()
	if takeOver && !isOurs && !target.Force && o.State != "" && newest != nil && newest.Path() > o.State && newest.Journal.Record != o.Record {
		return ours, fmt.Errorf("%v has changes up to %s that this store lacks, and a takeover would give them up: "+
			"`tensorfs recover` into a new store gets them; to do without, add --force", place, newest.Time.Local().Format(time.DateTime))
	}
	// An earlier tensorfs would take an evicted pack for a lost one.
	if err := r.Upgrade(); err != nil || isOurs && !takeOver {
		return owner, err
	}
	host, _ := os.Hostname() // it is only for people
	ours.Number = max(owner.Number, held.LastClaim()) + 1
	return ours, place.MakeClaim(ctx, ours, r.Dir()+" on "+host)
}

// checkRelated fails if a store would lose what it has evicted, or take over a backup that is nothing to it.
func checkRelated(r *repo.Repo, place *link.Place, held *ledger.Ledger, isNew, isOurs bool) error {
	isThere := func(name pack.Name) bool { return held.Objects[name.Path()].Size > 0 }
	evicted, err := local.Evicted(r)
	if err != nil {
		return err
	}
	if isNew && slices.ContainsFunc(evicted, func(name pack.Name) bool { return !isThere(name) }) {
		return fmt.Errorf("%v lacks data that the store has evicted: `tensorfs backup --stop` brings that back first", place)
	}
	packs, err := pack.List(r.Disk)
	if err == nil && isNew && !isOurs && len(held.Packs) > 0 && !slices.ContainsFunc(packs, isThere) {
		return fmt.Errorf("%v has nothing in common with this store, and taking it over would delete it: `tensorfs recover` from it first", place)
	}
	return err
}

// changeSettings holds the commit lock, under which an eviction looks at them last.
func changeSettings(r *repo.Repo, change func(*link.Settings) error) error {
	defer r.Backup.Forget()
	return r.MakingRoom(func() error {
		settings, err := link.ReadSettings(r.Disk)
		if err != nil && !errors.Is(err, link.ErrNone) {
			return err
		}
		if err := change(&settings); err != nil {
			return err
		}
		if settings.URL == "" {
			return link.ErrNone
		}
		return settings.Write(r.Disk)
	})
}

// SetLimit sets how many bytes the store may take on its disk, or with 0 lets it take any. It evicts and fetches nothing.
func SetLimit(r *repo.Repo, limit int64) error {
	if _, err := link.ReadSettings(r.Disk); err != nil {
		return err
	}
	if err := changeSettings(r, func(s *link.Settings) error {
		if limit > 0 && s.Claim.Store == "" {
			return errors.New("a store evicts only to a backup of its own: give --take-over too")
		}
		s.MaxLocal = max(limit, 0)
		return nil
	}); err != nil || limit <= 0 {
		return err
	}
	return r.Disk.Remove(repo.AutoWarmDir)
}

// BringAll fetches all that is evicted, and returns its size.
func BringAll(ctx context.Context, r *repo.Repo, report progress.Func) (int64, error) {
	evicted, err := local.Evicted(r)
	if err != nil {
		return 0, err
	}
	return local.Bring(ctx, r, evicted, report)
}

// Stop brings back all that is evicted, and then has the store forget its backup, which stays as it is. It returns what it has fetched.
func Stop(ctx context.Context, r *repo.Repo, report progress.Func) (fetched int64, err error) {
	r = r.Until(ctx)
	if exists, err := r.Disk.Exists(link.SettingsFile); !exists {
		return 0, cmp.Or(err, link.ErrNone)
	}
	unlock, err := r.LockBackup()
	if err != nil {
		return 0, err
	}
	defer unlock()
	if fetched, err = BringAll(ctx, r, report); err == nil {
		err = checkBroughtBack(ctx, r)
	}
	if err != nil {
		return fetched, fmt.Errorf("%w; the backup goes on, as it has data that the store needs; "+
			"to do without that, remove what `tensorfs ls` and `tensorfs status` show as not local, and run `tensorfs gc`", err)
	}
	// Another process may have put a pack in place, and not synced it yet.
	if err := pack.Sync(r.Disk); err != nil {
		return fetched, err
	}
	defer r.Backup.Forget()
	return fetched, r.MakingRoom(func() error {
		for _, path := range []string{pack.OutlineDir, outcomeFile, link.Dir} {
			if err := r.Disk.Remove(path); err != nil {
				return err
			}
		}
		return r.Disk.Sync(".")
	})
}
