package main

import (
	"context"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) warm() *cobra.Command {
	var drop bool
	command := &cobra.Command{
		Use:   "warm REF",
		Short: "Keep plain copies of a model's files, to read at the speed of the disk",
		Long: `Keep plain copies of a model's files, to read at the speed of the disk.

A copy takes the file's full size. A mount checks it at the first open, and
again if it changes. In place of a damaged copy it reads the packs.

A quantized file that is loaded again within a week gets a copy by itself,
for as long as it is in use and the disk has room.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(nameArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) (err error) {
			var result store.Warmed
			verb := "dropped the copies of"
			if drop {
				result, err = s.DropWarm(args[0])
			} else {
				update, finish := progress("warming")
				verb = "keeping copies of"
				result, err = s.Warm(ctx, args[0], update)
				finish()
			}
			if err != nil {
				return err
			}
			return a.report(result, func() { say("%s %s, %s", verb, count(result.Files, "file"), size(result.Bytes)) })
		}),
	}
	command.Flags().BoolVar(&drop, "drop", false, "remove the copies")
	return a.withJSON(command)
}
