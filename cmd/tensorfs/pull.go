package main

import (
	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) pull() *cobra.Command {
	var options store.TransferOptions
	printNames := func(result store.Transferred) {
		for _, name := range result.Changed {
			if name.From == nil {
				say("new %s@%s", name.Name, name.To.Short())
			} else {
				say("changed %s: %s -> %s", name.Name, name.From.Short(), name.To.Short())
			}
		}
	}
	command := a.transfer(direction{"pull", "Fetch models, catalogues and adopted folders from S3 or a directory", (*store.Store).Pull, &options, pathsToRefs, printNames})
	command.Flags().BoolVar(&options.AllVersions, "all-versions", false, "fetch every version of a folder that the remote has, and not only the newest")
	return command
}
