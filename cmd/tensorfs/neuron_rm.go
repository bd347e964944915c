package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/neuron"
)

func (a *app) neuronRm() *cobra.Command {
	var filter neuron.Filter
	var options store.RemoveOptions
	var failures bool
	command := &cobra.Command{
		Use:   "rm [-m MODEL] [-v VERSION] | --failed [-v VERSION]",
		Short: "Remove a model, a compiler version, or this host's failures",
		Args:  cobra.NoArgs,
	}
	command.RunE = a.withStore(func(_ context.Context, s *store.Store, _ []string) (err error) {
		var removed neuron.Removed
		switch flags := command.Flags(); {
		case flags.Changed("model") && filter.Model == "" || flags.Changed("compiler-version") && filter.Version == "":
			return usagef("the model or version to remove is empty")
		case failures && filter.Model != "":
			return usagef("a failure does not say which model it belongs to: leave out --model")
		case failures:
			removed, err = neuron.New(s).RemoveFailures(filter.Version, options)
		case filter.Model == "" && filter.Version == "":
			return usagef("name a --model, a --compiler-version or --failed")
		default:
			removed, err = neuron.New(s).Remove(filter, options)
		}
		if err != nil {
			return err
		}
		all := slices.Concat(removed.Features, removed.Files, removed.Entries)
		if len(all) == 0 && !failures {
			return errors.New("nothing matches: give a whole model name, hash or version, as `tensorfs neuron ls --json` shows them")
		}
		return a.report(removed, func() {
			if options.DryRun {
				for _, name := range all {
					say("%s", name)
				}
			}
			say("%s %s, %s and %s", removalVerb(options.DryRun), count(len(removed.Features), "feature"), count(len(removed.Files), "feature directory"), count(len(removed.Entries), "cache entry"))
		})
	})
	command.Flags().StringVarP(&filter.Model, "model", "m", "", "the `MODEL` with this whole name or hash, or all under ORG/")
	command.Flags().StringVarP(&filter.Version, "compiler-version", "v", "", "all of this compiler `VERSION`")
	command.Flags().BoolVar(&failures, "failed", false, "this host's failed and cut-short entries, so that they are compiled again")
	command.Flags().BoolVar(&options.DryRun, "dry-run", false, "only show what would be removed")
	return a.withJSON(command)
}
