package main

import (
	"context"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

func (a *app) du() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:               "du",
		Short:             "Show what each model costs, and what the store saves",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withStore(func(ctx context.Context, s *store.Store, _ []string) error {
			usage, err := s.Usage(ctx)
			if err != nil {
				return err
			}
			for _, damage := range usage.Damage {
				warn(damage + "; its figures are too low: run `tensorfs verify`")
			}
			return a.report(usage, func() { printUsage(usage) })
		}),
	})
}

// bar draws solid and then shaded bytes on a scale up to full, but only on a terminal.
func bar(solid, shaded, full int64) string {
	if !isTerminal(os.Stdout) {
		return ""
	}
	cells := func(bytes int64) int { return int(min(24, 24*float64(bytes)/float64(max(full, 1))+0.5)) }
	return strings.Repeat("█", cells(solid)) + strings.Repeat("░", cells(solid+shaded)-cells(solid))
}

func printUsage(usage store.Usage) {
	var largest int64
	for _, model := range usage.Models {
		largest = max(largest, model.Shared+model.Exclusive)
	}
	for _, folder := range usage.Folders {
		largest = max(largest, folder.Shared+folder.Exclusive)
	}
	t := newTable("NAME", "SIZE", "VERSIONS", "SHARED", "RM FREES")
	for _, m := range usage.Models {
		t.row(m.Name, size(m.Size), m.Versions, size(m.Shared), size(m.Exclusive), bar(m.Exclusive, m.Shared, largest))
	}
	for _, f := range usage.Folders {
		t.row(f.Path, size(f.Size), "adopted", size(f.Shared), size(f.Exclusive), bar(f.Exclusive, f.Shared, largest))
	}
	t.flush()
	say("")
	share := func(label string, bytes int64) {
		t.row(label, size(bytes), percent(max(bytes, 0), usage.Logical), bar(max(bytes, 0), 0, usage.Logical))
	}
	share("as plain files", usage.Logical)
	share("saved by dedup", usage.Logical-usage.Unique)
	share("saved by compression and deltas", usage.Unique-usage.Stored)
	share("stored", usage.Stored)
	share("parity", usage.Parity)
	share("index and journal", usage.Index)
	if usage.Warm > 0 {
		share("warm copies", usage.Warm)
	}
	if usage.Dead*1000 > usage.Stored {
		share("removed, until gc", usage.Dead)
	}
	t.flush()
}
