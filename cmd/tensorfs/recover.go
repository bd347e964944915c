package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) recover() *cobra.Command {
	var at string
	var all bool
	command := &cobra.Command{
		Use:   "recover URL [--all] [--at TIME]",
		Short: "Make a store from a backup alone",
		Long: `Make a new store from the backup at URL. Only what listings need is fetched at
once, and the rest when it is read.

The store writes nothing to the backup until ` + "`tensorfs backup --take-over`.",
		Args: cobra.ExactArgs(1),
	}
	command.Flags().BoolVar(&all, "all", false, "fetch all the data now")
	command.Flags().StringVar(&at, "at", "", "take the store as it was at `TIME` of the last week: \"2027-01-31 14:00\", 14:00, or 2h")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		if command.Flags().Changed("store") && a.storeDir == "" {
			return usagef("--store is empty")
		}
		var options store.RecoverOptions
		if command.Flags().Changed("at") {
			if options.At, err = parseTime(at, time.Now()); err != nil {
				return err
			}
		}
		a.started = true
		limitMemory()
		ctx, stop := untilSignal(command.Context())
		defer stop()
		return a.recoverStore(ctx, args[0], options, all)
	}
	return a.withJSON(command)
}

func (a *app) recoverStore(ctx context.Context, url string, options store.RecoverOptions, all bool) error {
	dir, err := a.dir()
	if err != nil {
		return err
	}
	bucket, err := openRemote(ctx, url)
	if err != nil {
		return err
	}
	result, isThere := a.recoveredFrom(ctx, url, strings.ReplaceAll(bucket.String(), "%", "%25"))
	if !isThere || !all || !options.At.IsZero() && result.AsOf.After(options.At) { // or only the fetching is left
		if options.Variables, err = backupVariables(url); err != nil {
			return err
		}
		var finish func()
		options.Progress, finish = progress("recovering")
		result, err = store.Recover(ctx, dir, url, options)
		if finish(); err != nil {
			return err
		}
	}
	warnAll("", result.Problems)
	if all {
		fetched, err := a.fetchAll(ctx)
		if err != nil {
			return fmt.Errorf("the store is there, but not all its data, so run this again: %w", err)
		}
		result.Fetched, result.Evicted = result.Fetched+fetched, 0
	}
	if err := a.report(result, func() {
		say("recovered %s as of %s; fetched %s", dir, when(result.AsOf.Local()), size(result.Fetched))
		if result.Evicted > 0 {
			say("  %s only in the backup, which reads fetch", size(result.Evicted))
		}
		warn("`tensorfs status` lists its folders, and `tensorfs backup --take-over` makes the backup this store's")
	}); err != nil || len(result.Problems) == 0 {
		return err
	}
	return errReported
}

// recoveredFrom reports whether an earlier run has made the store from a backup with one of these URLs.
func (a *app) recoveredFrom(ctx context.Context, urls ...string) (store.Recovered, bool) {
	s, err := a.open()
	if err != nil {
		return store.Recovered{}, false
	}
	defer s.Close()
	b, err := s.BackupStatus(ctx, false)
	return store.Recovered{AsOf: b.AsOf, Problems: []string{}}, err == nil && b.IsRecovered && slices.Contains(urls, b.URL)
}

func (a *app) fetchAll(ctx context.Context) (int64, error) {
	s, err := a.open()
	if err != nil {
		return 0, err
	}
	defer s.Close()
	update, finish := progress("fetching")
	defer finish()
	return s.FetchAll(ctx, update)
}
