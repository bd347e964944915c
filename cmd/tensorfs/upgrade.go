package main

import (
	"context"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/remote"
)

type upgraded struct {
	From int `json:"from"`
	To   int `json:"to"`
}

func (a *app) upgrade() *cobra.Command {
	var at remoteFlag
	command := &cobra.Command{
		Use:   "upgrade [--remote URL]",
		Short: "Raise the store, or a remote, to the latest format",
		Long: `Raise the store, or a remote, to the latest format. Older versions of tensorfs
then refuse it, and there is no way back.

The first write does the same, with a notice.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, _ []string) (err error) {
		var result upgraded
		place := s.Dir()
		if at.isSet() {
			err = at.use(ctx, func(bucket *remote.Bucket) (err error) {
				place = bucket.String()
				result.From, result.To, err = store.UpgradeRemote(ctx, bucket)
				return err
			})
		} else {
			result.From, result.To, err = s.Upgrade()
		}
		if err != nil {
			return err
		}
		return a.report(result, func() { say("%s has format %d", place, result.To) })
	})
	at.addTo(command, "raise the remote at `URL`, and not the store")
	return a.withJSON(command)
}
