package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/view"
)

var containers = []string{string(view.Safetensors), string(view.TVM)}

func (a *app) export() *cobra.Command {
	var as string
	command := &cobra.Command{
		Use:   "export REF DIR",
		Short: "Write a model out as plain files, without FUSE",
		Long: `Write a model out as plain files, without FUSE. DIR must be absent or empty, and
appears whole or not at all.

Other users can read only the files that all of them could read when those were added.`,
		Args:              cobra.ExactArgs(2),
		ValidArgsFunction: a.complete(nameArg, pathArg),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			if as != "" && !slices.Contains(containers, as) {
				return usagef("--as takes %s or %s, not %q", view.Safetensors, view.TVM, as)
			}
			version, err := s.Resolve(args[0])
			if err != nil {
				return err
			}
			update, finish := progress("exporting")
			result, err := view.New(s).Export(ctx, version, args[1], view.ExportOptions{As: view.Container(as), Progress: update})
			if finish(); err != nil {
				return err
			}
			return a.report(result, func() {
				warnAll("", result.Notes)
				say("exported %s to %s: %s, %s", version.Ref(), args[1], count(result.Files, "file"), size(result.Bytes))
				if result.Private > 0 {
					say("only you can read %s: `chmod -R go+rX %s` lets everyone", count(result.Private, "file"), args[1])
				}
			})
		}),
	}
	command.Flags().StringVar(&as, "as", "", "convert the weights to `FORMAT`: safetensors or tvm")
	_ = command.RegisterFlagCompletionFunc("as", cobra.FixedCompletions(containers, cobra.ShellCompDirectiveNoFileComp))
	return a.withJSON(command)
}
