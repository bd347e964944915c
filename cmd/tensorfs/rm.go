package main

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/remote"
)

func (a *app) rm() *cobra.Command {
	var options store.RemoveOptions
	var keep int
	var at remoteFlag
	command := &cobra.Command{
		Use:   "rm NAME[@ID] | PREFIX/ --keep-last N",
		Short: "Remove a model, one version, or the older steps of a run",
		Long: `Remove a model, one version, or the older steps of a run.

Only gc frees the space. Until then, "tensorfs tag ID NAME" brings a version back.
--keep-last orders names that differ only in their numbers by those, and any
others by when they were last added to. A model in an adopted folder goes when
you delete its files.

With --remote, the store stays as it is. "tensorfs push URL" does not undo the
removal, and "tensorfs push URL NAME" does. There NAME may also be @neuron,
@workload, @folder, @folder/PATH or @folder:ID for one adopted folder, or @unnamed
for the trees that verify finds without a name. For a folder, --keep-last keeps its
last N backups.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(nameArg),
	}
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, args []string) (err error) {
		var removed []store.Version
		switch pruning := command.Flags().Changed("keep-last"); {
		case at.isSet() && !pruning && strings.HasPrefix(args[0], "@"):
			return at.use(ctx, func(bucket *remote.Bucket) error { return a.rmRemoteItems(ctx, s, bucket, args[0], options) })
		case keep < 0 || pruning != strings.HasSuffix(args[0], "/") && (!at.isSet() || !isFolderRef(args[0])):
			return usagef("a PREFIX/ that ends in a slash goes with --keep-last N, where N is 0 or more")
		case at.isSet():
			return at.use(ctx, func(bucket *remote.Bucket) error { return a.rmRemote(ctx, s, bucket, args[0], keep, options) })
		case pruning:
			removed, err = s.Prune(args[0], keep, options)
		default:
			removed, err = s.Remove(args[0], options)
		}
		if err != nil {
			return err
		}
		const next = "`tensorfs gc` frees the space; until then `tensorfs tag ID NAME` brings a version back"
		return a.report(append([]store.Version{}, removed...), func() { printRemoved(removed, options.DryRun, next) })
	})
	command.Flags().IntVar(&keep, "keep-last", 0, "keep the last `N` names under PREFIX/")
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only show what would be removed")
	at.addTo(command, "remove from the remote at `URL`, and not from the store")
	return a.withJSON(command)
}

func removalVerb(dryRun bool) string {
	if dryRun {
		return "would remove"
	}
	return "removed"
}

func printRemoved(removed []store.Version, dryRun bool, next string) {
	verb := removalVerb(dryRun)
	for _, version := range removed {
		say("%s %s@%s", verb, version.Name, version.Snapshot)
	}
	if len(removed) == 0 {
		say("nothing to remove")
	} else if !dryRun {
		warn(next)
	}
}
