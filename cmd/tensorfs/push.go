package main

import (
	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) push() *cobra.Command {
	return a.transfer("push", "Send models and catalogues to S3 or a directory", (*store.Store).Push, func(result store.Transferred) {
		if len(result.Removed) > 0 {
			warn("left out what was removed from the remote, such as " + result.Removed[0] + ": `tensorfs push URL NAME` brings it back")
		}
		for _, name := range result.Behind {
			warn("the remote's newest version of " + name.Name + " is " + name.To.Short() + "; to make yours the newest, pull, run `tensorfs tag " +
				name.Name + "@" + name.From.Short() + " " + name.Name + "`, and push")
		}
	})
}
