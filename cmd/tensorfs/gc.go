package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/remote"
)

func (a *app) gc() *cobra.Command {
	var options store.GCOptions
	var at remoteFlag
	var grace time.Duration
	command := &cobra.Command{
		Use:   "gc",
		Short: "Free the space of removed versions",
		Long: `Free the space of removed versions, for good. It waits for running adds, and spares open files.
It also drops the old versions of adopted folders, so that what was removed
there cannot be restored any more.

With --remote, one run withdraws packs, and a run after the grace period deletes
them. Other machines may push, pull and mount meanwhile.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withStore(func(ctx context.Context, s *store.Store, _ []string) error {
			limitMemory()
			if at.isSet() {
				return at.use(ctx, func(bucket *remote.Bucket) error { return a.gcRemote(ctx, bucket, grace, options.DryRun) })
			}
			if at.command.Flags().Changed("grace") {
				return usagef("--grace needs --remote")
			}
			if err := commitRemovals(ctx, s); err != nil {
				return err
			}
			var finish func()
			options.Progress, finish = progress("repacking")
			result, err := s.GC(ctx, options)
			finish()
			if err != nil && !errors.Is(err, store.ErrDamaged) {
				return err
			}
			return errors.Join(err, a.report(result, func() {
				verb, dropped := "freed", "dropped"
				if options.DryRun {
					verb, dropped = "would free", "would drop"
				}
				reencoded := ""
				if result.Reencoded > 0 {
					reencoded = ", " + count(result.Reencoded, "chunk") + " encoded anew"
				}
				say("%s %s (%s deleted, %d rewritten%s)", verb, size(result.Freed), count(result.Deleted, "pack"), result.Rewritten, reencoded)
				if result.OldVersions > 0 {
					say("%s %s of adopted folders", dropped, count(result.OldVersions, "old version"))
				}
			}))
		}),
	}
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only show what would be freed")
	command.Flags().BoolVar(&options.DropSkipped, "drop-skipped", false, "give up, for good, the versions that reindex skipped for a missing pack")
	at.addTo(command, "collect the remote at `URL`, and not the store")
	command.Flags().DurationVar(&grace, "grace", 24*time.Hour, "with --remote, keep a withdrawn pack for this `TIME`")
	command.MarkFlagsMutuallyExclusive("drop-skipped", "remote")
	return a.withJSON(command)
}
