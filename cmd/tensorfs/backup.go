package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"tensorfs/store"
)

type backedUp struct {
	store.BackedUp
	// Fetched counts the bytes that have come back, as the limit was lifted.
	Fetched int64 `json:"fetched"`
	// Problems name the files of adopted folders that the backup lacks.
	Problems []string           `json:"problems"`
	Backup   store.BackupStatus `json:"backup"`
}

func (a *app) backup() *cobra.Command {
	var maxLocal string
	var stop bool
	var target store.BackupTarget
	command := &cobra.Command{
		Use:   "backup [URL] [--max-local SIZE] [--take-over [--force]] [--stop]",
		Short: "Keep a second copy of the store in a directory or a bucket",
		Long: `Keep a second copy of the whole store at URL, which is file://DIR or s3://BUCKET/PREFIX.
From then on each change follows by itself. Without URL, bring the copy up to date now.

With --max-local, the least recently used data leaves this disk, and a read fetches
it again. Of that data the backup is then the only copy.`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := command.Flags()
	flags.StringVar(&maxLocal, "max-local", "", "keep at most `SIZE` on this disk; off brings everything back")
	flags.BoolVar(&target.TakeOver, "take-over", false, "write to the backup of the store that this one was recovered or copied from")
	flags.BoolVar(&target.Force, "force", false, "take over even if that gives up later changes of the other store")
	flags.BoolVar(&stop, "stop", false, "bring back what is evicted, and leave the backup as it is")
	command.MarkFlagsMutuallyExclusive("stop", "max-local")
	command.MarkFlagsMutuallyExclusive("stop", "take-over")
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, args []string) (err error) {
		limitMemory()
		limit, hasLimit := int64(0), flags.Changed("max-local")
		if hasLimit {
			if limit, err = parseLimit(maxLocal); err != nil {
				return err
			}
		}
		switch {
		case target.Force && !target.TakeOver:
			return usagef("--force needs --take-over")
		case stop && len(args) > 0:
			return usagef("--stop takes no URL")
		case stop:
			return a.stopBackup(ctx, s)
		case len(args) > 0 || target.TakeOver:
			if err := a.setBackup(ctx, s, args, target); err != nil {
				return err
			}
		}
		var result backedUp
		if hasLimit {
			if result.Fetched, err = setLimit(ctx, s, limit); err != nil {
				return err
			}
		}
		if b, err := s.BackupStatus(ctx, false); err != nil {
			return err
		} else if hasLimit && limit == 0 && b.IsRecovered { // it has nothing more to do
			result.Problems, result.Backup = []string{}, b
			return a.report(result, func() { say("fetched %s", size(result.Fetched)) })
		}
		return a.updateBackup(ctx, s, result)
	})
	return a.withJSON(command)
}

func parseLimit(text string) (int64, error) {
	if text == "off" {
		return 0, nil
	}
	limit, err := humanize.ParseBytes(text)
	// A bare 200 is far more likely a forgotten unit than a wish to evict everything.
	if err != nil || int64(limit) < 1<<20 {
		return 0, usagef("--max-local takes a size of at least 1MiB, such as 200GiB, or off, not %q", text)
	}
	return int64(limit), nil
}

func (a *app) setBackup(ctx context.Context, s *store.Store, args []string, target store.BackupTarget) (err error) {
	// Only the default store may be one that is yet to be made.
	if err := s.MustExist(); err != nil && !a.storeIsDefault() {
		return err
	}
	if len(args) > 0 {
		target.URL = args[0]
		if isPath(target.URL) {
			return usagef("for a directory, write file://%s", target.URL)
		}
		if _, err := openRemote(ctx, target.URL); err != nil {
			return err
		}
		if target.Variables, err = backupVariables(target.URL); err != nil {
			return err
		}
	}
	if err := s.SetBackup(ctx, target); err != nil {
		return err
	}
	if dir, isDir := strings.CutPrefix(target.URL, "file://"); isDir && s.SharesDiskWith(dir) {
		warn("the backup is on the store's own file system, and would be lost with it: is the other disk mounted?")
	}
	return nil
}

func setLimit(ctx context.Context, s *store.Store, limit int64) (fetched int64, err error) {
	if err := s.SetMaxLocal(limit); err != nil {
		return 0, err
	}
	if limit > 0 {
		warn("what is evicted to stay within " + size(limit) + " has one copy again: that in the backup")
		return 0, nil
	}
	update, finish := progress("fetching")
	defer finish()
	return s.FetchAll(ctx, update)
}

func (a *app) updateBackup(ctx context.Context, s *store.Store, result backedUp) (err error) {
	if result.Problems, err = commitAllFolders(ctx, s); err != nil {
		return err
	}
	update, finish := progress("copying")
	result.BackedUp, err = s.Backup(ctx, update)
	if finish(); err != nil {
		return err
	}
	if result.Backup, err = s.BackupStatus(ctx, false); err != nil {
		return err
	}
	b := result.Backup
	warnAll("", result.Problems)
	if b.MaxLocal > 0 && b.Local > b.MaxLocal {
		warn("the store still takes " + size(b.Local) + ": what is pinned, its index and its smallest packs stay")
	}
	if err := a.report(result, func() {
		say("backed up to %s as of %s; copied %s", b.URL, when(b.AsOf.Local()), size(result.Copied))
		printLocal(b)
	}); err != nil || len(result.Problems) == 0 {
		return err
	}
	return errReported
}

func (a *app) stopBackup(ctx context.Context, s *store.Store) error {
	b, err := s.BackupStatus(ctx, false)
	if err != nil {
		return err
	}
	update, finish := progress("fetching")
	fetched, err := s.StopBackup(ctx, update)
	if finish(); err != nil {
		return err
	}
	return a.report(map[string]int64{"fetched": fetched}, func() {
		say("fetched %s; the store has all its data, and no longer writes to %s, which stays as it is", size(fetched), b.URL)
	})
}

// backupOf returns nil for a store that has none.
func backupOf(ctx context.Context, s *store.Store) (*store.BackupStatus, error) {
	b, err := s.BackupStatus(ctx, true)
	if errors.Is(err, store.ErrNoBackup) {
		return nil, nil
	}
	return &b, err
}

func printBackup(b store.BackupStatus) {
	switch {
	case b.Current && !b.Healthy:
		say("backup %s: needs attention", b.URL)
	case b.Current:
		say("backup %s: current", b.URL)
	case b.AsOf.IsZero():
		say("backup %s: its first copy has not finished", b.URL)
	default:
		behind := strings.TrimSpace(humanize.RelTime(b.BehindSince, time.Now().Add(time.Second), "", ""))
		say("backup %s: behind by %s and about %s; it has all up to %s", b.URL, behind, size(b.BehindBytes), when(b.AsOf.Local()))
	}
	printLocal(b)
	if b.Problem != "" {
		say("  %s", b.Problem)
	}
	for _, damage := range b.Damage {
		say("  damage: %s", damage)
	}
}

func printLocal(b store.BackupStatus) {
	switch {
	case b.MaxLocal > 0:
		say("  %s local, of at most %s; %s only in the backup", size(b.Local), size(b.MaxLocal), size(b.Evicted))
	case b.Evicted > 0:
		say("  %s local; %s only in the backup", size(b.Local), size(b.Evicted))
	}
	if len(b.Pins) > 0 {
		say("  pinned: %s", strings.Join(b.Pins, ", "))
	}
}

// localShare shows 100% only for all, and 0% for less than a hundredth.
func localShare(share float64) string { return fmt.Sprintf("%d%%", int(100*share)) }
