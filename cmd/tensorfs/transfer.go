package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

type transferFunc func(*store.Store, context.Context, store.Remote, store.TransferOptions) (store.Transferred, error)

// transfer makes push or pull.
func (a *app) transfer(verb, short string, move transferFunc, options *store.TransferOptions, printNames func(store.Transferred)) *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   verb + " URL [NAME]...",
		Short: short,
		Long: short + `.

URL is s3://BUCKET/PREFIX, perhaps with ?endpoint=URL, or file://DIR. A NAME may
also be PREFIX/, @neuron, @workload or @folder. With none, everything moves but
@folder, the absorbed files of adopted folders. Only missing chunks are sent,
and a transfer that is interrupted goes on where it was.

pull also takes @unnamed, the trees that verify --remote finds without a name.`,
		Args: cobra.MinimumNArgs(1),
		ValidArgsFunction: func(_ *cobra.Command, args []string, typed string) (names []string, _ cobra.ShellCompDirective) {
			if len(args) > 0 {
				names = a.refsStarting(typed)
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			for _, name := range args[1:] {
				isKnown := name == "@neuron" || name == "@workload" || name == "@folder" || name == "@unnamed" && verb == "pull"
				if strings.HasPrefix(name, "@") && !isKnown {
					return usagef("%s is no catalogue: write @neuron, @workload or @folder", name)
				}
				if name == "@folder" && options.NoFolders {
					return usagef("--no-folders cannot go with @folder")
				}
			}
			bucket, err := openRemote(ctx, args[0])
			if err != nil {
				return err
			}
			limitMemory()
			var finish func()
			options.Names = args[1:]
			options.Progress, finish = progress(verb + "ing")
			result, err := move(s, ctx, bucket, *options)
			if finish(); err != nil && len(result.Changed) == 0 {
				return err
			}
			reportErr := a.report(result, func() {
				printNames(result)
				say("%sed %s and %s: %s", verb, count(result.Versions, "version"), count(result.Items, "catalogue item"), size(result.Bytes))
			})
			if err == nil {
				err = reportErr
			}
			warnAll("", result.Problems)
			if err == nil && len(result.Problems) > 0 {
				err = fmt.Errorf("the %s is incomplete", verb)
			}
			return err
		}),
	})
}
