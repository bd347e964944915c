package main

import (
	"context"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

// measured is what du reports.
type measured struct {
	store.Usage
	// Total is set with a PREFIX, which also narrows Models.
	Total *store.PrefixUsage `json:"total,omitempty"`
}

// narrow keeps the models whose names start with prefix, and the folders whose paths do or that have such models.
func (m *measured) narrow(prefix string) {
	isOther := func(model store.ModelUsage) bool { return !strings.HasPrefix(model.Name, prefix) }
	m.Models = slices.DeleteFunc(m.Models, isOther)
	for i, folder := range m.Folders {
		if !strings.HasPrefix(folder.Path, prefix) {
			m.Folders[i].Models = slices.DeleteFunc(folder.Models, isOther)
		}
	}
	m.Folders = slices.DeleteFunc(m.Folders, func(f store.FolderUsage) bool { return !strings.HasPrefix(f.Path, prefix) && len(f.Models) == 0 })
}

func (a *app) du() *cobra.Command {
	command := &cobra.Command{
		Use:   "du [PREFIX]",
		Short: "Show what each model costs, and what the store saves",
		Long: `Show what each model costs, and what the store saves.

  SIZE       the current version as plain files
  SHARED     disk space that it needs and others need too
  RM FREES   what rm and gc would give back
  TAKES      its part of the store: what several models have is split evenly

With a PREFIX it totals those names, and says what removing all of them would free.

An adopted folder's row includes its models, which follow it. For them RM FREES is
what deleting their files would give back. Old versions count apart.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.complete(nameArg),
	}
	order := addSortFlag(command, map[string]func(store.ModelUsage) int64{
		"size":  func(m store.ModelUsage) int64 { return m.Size },
		"takes": func(m store.ModelUsage) int64 { return m.Portion },
		"frees": func(m store.ModelUsage) int64 { return m.Exclusive },
		"time":  store.ModelUsage.Recency,
	})
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
		if err := s.MustExist(); err != nil {
			return err
		}
		limitMemory()
		measurement, err := s.Measure(ctx)
		if err != nil {
			return err
		}
		for _, damage := range measurement.Damage {
			warn(damage + "; its figures are too low: run `tensorfs verify`")
		}
		result := measured{Usage: measurement.Usage}
		if len(args) == 1 {
			result.Total = new(measurement.Under(args[0]))
			result.narrow(args[0])
		}
		order.sort(result.Models)
		for _, folder := range result.Folders {
			order.sort(folder.Models)
		}
		if err := a.report(result, func() { printUsage(result) }); err != nil || len(measurement.Damage) == 0 {
			return err
		}
		return errReported
	})
	return a.withJSON(command)
}

// bar draws solid and then shaded bytes on a scale up to full, but only on a terminal.
func bar(solid, shaded, full int64) string {
	if !isTerminal(os.Stdout) {
		return ""
	}
	cells := func(bytes int64) int { return int(min(24, 24*float64(bytes)/float64(max(full, 1))+0.5)) }
	return strings.Repeat("█", cells(solid)) + strings.Repeat("░", cells(solid+shaded)-cells(solid))
}

func printUsage(usage measured) {
	if usage.Total != nil && len(usage.Models)+len(usage.Folders) == 0 {
		warn("no name starts with " + usage.Total.Prefix)
		return
	}
	var largest int64
	for _, model := range usage.Models {
		largest = max(largest, model.Shared+model.Exclusive)
	}
	for _, folder := range usage.Folders {
		largest = max(largest, folder.Shared+folder.Exclusive)
	}
	t := newTable("NAME", "SIZE", "VERSIONS", "SHARED", "RM FREES", "TAKES")
	printModels := func(indent string, models []store.ModelUsage) {
		for _, m := range models {
			t.row(indent+m.Name, size(m.Size), m.Versions, size(m.Shared), size(m.Exclusive), size(m.Portion), bar(m.Exclusive, m.Shared, largest))
		}
	}
	printModels("", usage.Models)
	for _, f := range usage.Folders {
		t.row(f.Path, size(f.Size), "adopted", size(f.Shared), size(f.Exclusive), size(f.Portion), bar(f.Exclusive, f.Shared, largest))
		printModels("  ", f.Models)
	}
	if all := usage.Total; all != nil && all.Names > 1 {
		t.row("all "+count(all.Names, "name"), size(all.Size), "", size(all.Shared), size(all.Exclusive), size(all.Portion))
	}
	t.flush()
	if usage.Total == nil {
		say("")
		printSavings(usage.Usage)
	}
}

func printSavings(usage store.Usage) {
	t := newTable()
	share := func(label string, bytes int64) {
		amount := size(bytes)
		if bytes < 0 { // tiny tensors cost more to list than coding saves
			amount = "-" + size(-bytes)
		}
		if usage.Logical == 0 { // there is nothing to take a share of
			t.row(label, amount)
			return
		}
		t.row(label, amount, percent(max(bytes, 0), usage.Logical), bar(max(bytes, 0), 0, usage.Logical))
	}
	share("as plain files", usage.Logical)
	if len(usage.Damage) == 0 {
		share("saved by dedup", usage.Saved.Dedup)
		share("saved by float coding", usage.Saved.Coding)
		share("saved by deltas", usage.Saved.Deltas)
	}
	share("stored", usage.Stored)
	share("parity", usage.Parity)
	share("index and journal", usage.Index)
	if usage.Warm > 0 {
		share("warm copies", usage.Warm)
	}
	if usage.OldVersions > 0 {
		share("old versions of folders", usage.OldVersions)
	}
	if removed := usage.Dead - usage.OldVersions; removed*1000 > usage.Stored {
		share("removed, until gc", removed)
	}
	if usage.Evicted > 0 {
		share("only in the backup", usage.Evicted)
	}
	share("on disk", usage.OnDisk)
	t.flush()
}
