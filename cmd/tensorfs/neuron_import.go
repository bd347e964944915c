package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/neuron"
)

func (a *app) neuronImport() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "import PATH",
		Short: "Merge in a registry.json, a cache repository or a compile cache",
		Long: `Merge in a registry.json, or the cache repositories and compile caches at any
depth of a directory. What the store has, it keeps. Failed, locked and
unfinished entries are named and left out.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(pathArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			result, err := neuron.New(s).Import(ctx, args[0])
			if err != nil {
				return err
			}
			return a.report(result, func() { printImported(result) })
		}),
	})
}

func printImported(result neuron.Imported) {
	line := func(counted neuron.Count, noun string) {
		if counted.Found > 0 {
			say("%s, %d new", count(counted.Found, noun), counted.New)
		}
	}
	line(result.Features, "feature")
	line(result.Files, "feature directory")
	line(result.Entries, "good cache entry")
	line(result.Records, "0_REGISTRY record")
	printVerdicts("left out of the cache", result.LeftOut)
	for _, key := range result.Differing {
		warn(key + " differs from the store's copy, which is kept")
	}
	warnAll("", result.Notices)
	if len(result.Ignored) > 0 {
		warn(fmt.Sprintf("not stored, as no part of a cache: %s, such as %s (--json names all)", count(len(result.Ignored), "file"), result.Ignored[0]))
	}
}
