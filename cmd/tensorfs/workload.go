package main

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/view"
	"tensorfs/store/workload"
)

// shownSkips is how many skips an export prints. Its skipped.txt has them all.
const shownSkips = 20

func (a *app) workload() *cobra.Command {
	command := &cobra.Command{
		Use:   "workload COMMAND",
		Short: "Catalogue operator shapes and their tuning results",
		Example: "  tensorfs workload import cpu-shapes.log cpu-tune.log\n" +
			"  tensorfs workload ls --untuned\n" +
			"  tensorfs workload export --untuned ./left",
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.AddCommand(a.workloadImport(), a.workloadLs(), a.workloadExport(), a.workloadSources(), a.workloadRm())
	return command
}

func (a *app) workloadImport() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "import PATH...",
		Short: "Import shape logs, tune logs, AutoTVM logs and CK datasets",
		Args:  cobra.MinimumNArgs(1),
		RunE: a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
			results, err := workload.Import(ctx, s, args...)
			if err != nil {
				return err
			}
			return a.report(results, func() {
				for _, im := range results {
					for _, skipped := range im.Skipped {
						warn(skipped.String())
					}
					if !im.New {
						say("%s is imported already, as %s", im.Path, im.ID.Short())
						continue
					}
					if im.Title != "" {
						warn(fmt.Sprintf("%s: took %.60q for a title", im.Path, im.Title))
					}
					say("imported %s (%s) as %s: %s, %s", im.Path, im.Format, im.ID.Short(), count(im.Records, "record"), count(im.Workloads, "workload"))
				}
			})
		}),
	})
}

func withFilter(command *cobra.Command, filter *workload.Filter) *cobra.Command {
	command.Flags().StringVar(&filter.Model, "model", "", "only the workloads of `MODEL`")
	command.Flags().BoolVar(&filter.Untuned, "untuned", false, "only the workloads with a variant left to tune")
	return command
}

func (a *app) workloadLs() *cobra.Command {
	var filter workload.Filter
	return a.withJSON(withFilter(&cobra.Command{
		Use:   "ls",
		Short: "List the unique workloads",
		Args:  cobra.NoArgs,
		RunE: a.withStore(func(ctx context.Context, s *store.Store, _ []string) error {
			sources, err := workload.List(s)
			if err != nil {
				return err
			}
			workloads, err := sources.Select(ctx, filter)
			if err != nil {
				return err
			}
			if a.json {
				return printJSONArray(workloads)
			}
			switch {
			case printWorkloads(workloads) > 0:
			case slices.ContainsFunc(sources.List, func(source workload.Source) bool { return source.Workloads > 0 }):
				warn("nothing is left to tune")
			default:
				warnNoWorkloads(s)
			}
			return nil
		}),
	}, &filter))
}

func warnNoWorkloads(s *store.Store) {
	warn("no workloads in " + s.Dir() + ": `tensorfs workload import PATH` imports some")
}

// printWorkloads prints no headings if there are no workloads.
func printWorkloads(workloads iter.Seq[*workload.Workload]) (printed int) {
	t := newTable()
	for w := range workloads {
		if printed++; printed == 1 {
			t.row("ID", "SHAPE", "MACS", "VARIANTS", "STATE", "MODELS")
		}
		t.row(w.ID.Short(), w.Shape, humanize.Comma(int64(w.MACs)), len(w.Variants), w.State, strings.Join(w.Models, ", "))
	}
	t.flush()
	return printed
}

func (a *app) workloadExport() *cobra.Command {
	var filter workload.Filter
	var source string
	command := withFilter(&cobra.Command{
		Use:   "export DIR",
		Short: "Write the unique workloads in every notation, or a source as it was imported",
		Long: `Write the unique workloads in every notation, or a source as it was imported.

DIR must be absent or empty. It gets shapes.log, shapes-with-models.log, tune.log,
autotvm.log, the CK repository ck/, and skipped.txt, which lists what a notation
cannot say exactly.`,
		Args: cobra.ExactArgs(1),
	}, &filter)
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
		if !command.Flags().Changed("source") {
			return a.exportWorkloads(ctx, s, filter, args[0])
		} else if filter != (workload.Filter{}) {
			return usagef("--source writes a whole source, so it takes neither --model nor --untuned")
		}
		return a.exportSource(ctx, s, source, args[0])
	})
	command.Flags().StringVar(&source, "source", "", "write the imported `SOURCE`, a name or an ID")
	return a.withJSON(command)
}

func (a *app) exportWorkloads(ctx context.Context, s *store.Store, filter workload.Filter, dir string) error {
	sources, err := workload.List(s)
	if err != nil {
		return err
	}
	catalogue, err := sources.Load(ctx)
	if err != nil {
		return err
	}
	export, err := catalogue.Export(filter)
	if err != nil {
		return err
	}
	if _, err := view.Workloads(export).Export(ctx, dir, nil); err != nil {
		return err
	}
	return a.report(map[string]any{"workloads": export.Workloads, "skipped": export.Skipped}, func() {
		for _, skipped := range export.Skipped[:min(shownSkips, len(export.Skipped))] {
			warn(skipped.String())
		}
		if more := len(export.Skipped) - shownSkips; more > 0 {
			warn(fmt.Sprintf("skipped.txt lists %d more", more))
		}
		say("exported %s to %s", count(export.Workloads, "workload"), dir)
	})
}

func (a *app) exportSource(ctx context.Context, s *store.Store, ref, dir string) error {
	sources, err := workload.List(s)
	if err != nil {
		return err
	}
	source, err := sources.Find(ref)
	if err != nil {
		return err
	}
	result, err := view.New(s).Export(ctx, store.Version{Layout: source.Layout}, dir, view.ExportOptions{})
	if err != nil {
		return err
	}
	return a.report(result, func() { say("exported %s to %s: %s", source.Name, dir, count(result.Files, "file")) })
}

func (a *app) workloadSources() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "sources",
		Short: "List what was imported",
		Args:  cobra.NoArgs,
		RunE: a.withStore(func(_ context.Context, s *store.Store, _ []string) error {
			sources, err := workload.List(s)
			if err != nil {
				return err
			}
			return a.report(sources.List, func() {
				if len(sources.List) == 0 {
					warnNoWorkloads(s)
					return
				}
				t := newTable("ID", "NAME", "FORMAT", "RECORDS", "WORKLOADS", "IMPORTED")
				for _, source := range sources.List {
					t.row(source.ID.Short(), source.Name, source.Format, source.Records, source.Workloads, when(source.Imported.Local()))
				}
				t.flush()
			})
		}),
	})
}

func (a *app) workloadRm() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "rm SOURCE...",
		Short: "Remove sources, by name or ID, and the workloads and results that only they had",
		Args:  cobra.MinimumNArgs(1),
		RunE: a.withStore(func(_ context.Context, s *store.Store, args []string) error {
			removed, err := workload.Remove(s, args...)
			if err != nil {
				return err
			}
			return a.report(removed, func() {
				for _, source := range removed {
					say("removed %s (%s)", source.Name, source.ID.Short())
				}
			})
		}),
	})
}
