package main

import (
	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) push() *cobra.Command {
	var options store.TransferOptions
	printNames := func(result store.Transferred) {
		if len(result.Removed) > 0 {
			warn("left out what was removed from the remote, such as " + result.Removed[0] + ": `tensorfs push URL NAME` brings it back")
		}
		for _, name := range result.Behind {
			warn("the remote's newest version of " + name.Name + " is " + name.To.Short() + "; to make yours the newest, pull, run `tensorfs tag " +
				name.Name + "@" + name.From.Short() + " " + name.Name + "`, and push")
		}
	}
	command := a.transfer(direction{"push", "Send models, catalogues and adopted folders to S3 or a directory", (*store.Store).Push, &options, prepareFolders, printNames})
	command.Flags().BoolVar(&options.NoFolders, "no-folders", false, "leave out adopted folders on purpose; otherwise a push with no NAME exits with 1 if there are any")
	return command
}
