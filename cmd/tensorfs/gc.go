package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) gc() *cobra.Command {
	var options store.GCOptions
	command := &cobra.Command{
		Use:               "gc",
		Short:             "Free the space of removed versions",
		Long:              "Free the space of removed versions, for good. It waits for running adds, and spares open files.",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withStore(func(ctx context.Context, s *store.Store, _ []string) error {
			var finish func()
			options.Progress, finish = progress("repacking")
			result, err := s.GC(ctx, options)
			finish()
			if err != nil && !errors.Is(err, store.ErrDamaged) {
				return err
			}
			return errors.Join(err, a.report(result, func() {
				verb := "freed"
				if options.DryRun {
					verb = "would free"
				}
				say("%s %s (%s deleted, %d rewritten)", verb, size(result.Freed), count(result.Deleted, "pack"), result.Rewritten)
			}))
		}),
	}
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only show what would be freed")
	return a.withJSON(command)
}
