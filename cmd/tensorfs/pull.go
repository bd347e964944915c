package main

import (
	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) pull() *cobra.Command {
	return a.transfer("pull", "Fetch models and catalogues from S3 or a directory", (*store.Store).Pull, new(store.TransferOptions), func(result store.Transferred) {
		for _, name := range result.Changed {
			if name.From == nil {
				say("new %s@%s", name.Name, name.To.Short())
			} else {
				say("changed %s: %s -> %s", name.Name, name.From.Short(), name.To.Short())
			}
		}
	})
}
