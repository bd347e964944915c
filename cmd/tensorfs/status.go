//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
)

// overview is what status reports.
type overview struct {
	Store storeOverview `json:"store"`
	// Mounts are those of any store, but for adopted folders.
	Mounts  []fusefs.Mounted `json:"mounts"`
	Folders []folder.Status  `json:"folders"`
}

type storeOverview struct {
	Path   string `json:"path"`
	Models int    `json:"models"`
	// Plain and Stored are those of all models, catalogues and absorbed files.
	Plain  int64    `json:"plain"`
	Stored int64    `json:"stored"`
	Damage []string `json:"damage"`
}

func (a *app) status() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "status",
		Short: "Show the store, its mounts and its adopted folders",
		Long: `Show the store, its mounts and its adopted folders.

It fails if it knows of damage. Only verify reads every byte.`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.withStore(func(ctx context.Context, s *store.Store, _ []string) error {
			o, err := overviewOf(ctx, s)
			if err != nil {
				return err
			}
			if err := a.report(o, func() { printOverview(o) }); err != nil {
				return err
			}
			if len(o.Store.Damage) > 0 || slices.ContainsFunc(o.Folders, func(f folder.Status) bool { return len(f.Damage) > 0 }) {
				return errReported
			}
			return nil
		}),
	})
}

func overviewOf(ctx context.Context, s *store.Store) (o overview, err error) {
	usage, err := s.Usage(ctx)
	if err != nil {
		return o, err
	}
	o.Store = storeOverview{s.Dir(), len(usage.Models), usage.Logical, usage.Stored, append([]string{}, usage.Damage...)}
	mounts, err := fusefs.Mounts()
	if err != nil {
		return o, err
	}
	folders, err := folder.List(s)
	if err != nil {
		return o, err
	}
	o.Folders = []folder.Status{}
	for _, adopted := range folders {
		if err := awaitMount(ctx, adopted.Path); err != nil {
			return o, err
		}
		status, err := folder.StatusOf(ctx, s, adopted.Path)
		if ctx.Err() != nil {
			return o, ctx.Err()
		} else if err != nil { // the others are still worth showing
			status = folder.Status{Adopted: adopted, Waiting: []folder.Note{}, LeftAlone: []folder.Note{}, Missing: []folder.Missing{}}
			status.Damage = []folder.Note{{Path: ".", Reason: err.Error()}}
			if slices.ContainsFunc(mounts, func(m fusefs.Mounted) bool { return m.Dir == adopted.Path && m.Folder && m.Dead }) {
				status.Damage[0].Reason = "the process that served it has died, and nothing is lost"
			}
		}
		o.Folders = append(o.Folders, status)
	}
	o.Mounts = slices.DeleteFunc(mounts, func(m fusefs.Mounted) bool { return m.Folder })
	return o, nil
}

func printOverview(o overview) {
	s := o.Store
	say("store %s: %s, %s; %s stored for %s", s.Path, count(s.Models, "model"), count(len(o.Folders), "adopted folder"), size(s.Stored), size(s.Plain))
	for _, damage := range s.Damage {
		say("  damage: %s: run `tensorfs verify`", damage)
	}
	for _, m := range o.Mounts {
		if m.Dead {
			say("mount %s: its process has died: mount it again", m.Dir)
		} else {
			say("mount %s", m.Dir)
		}
	}
	for _, status := range o.Folders {
		say("")
		printFolder(status)
	}
}

func printSaving(s folder.Status, takes, absorbed string) {
	say("%s %s %s for %s (%s, %s saved); %d of %s %s", s.Path, takes, size(s.Stored), size(s.Plain),
		percent(s.Stored, s.Plain), size(max(s.Plain-s.Stored, 0)), s.Absorbed, count(s.Files, "file"), absorbed)
}

func printFolder(s folder.Status) {
	printSaving(s, "takes", "absorbed")
	_, err := os.Lstat(s.Path)
	switch {
	case s.Released && s.Absorbed == 0:
		say("  it is no longer adopted")
	case os.IsNotExist(err):
		say("  the directory is gone: if it has moved, adopt it where it is now; then run `tensorfs release %s`", s.Path)
	case s.Released:
		say("  its release has not finished: run `tensorfs release %s`", s.Path)
	case !s.Mounted:
		say("  it is not mounted, so its absorbed files cannot be read: run `tensorfs adopt %s`", s.Path)
	}
	printNotes("waiting", s.Waiting)
	printNotes("left alone", s.LeftAlone)
	printNotes("damage", s.Damage)
	if len(s.Missing) == 0 {
		return
	}
	say("  missing, but kept: `tensorfs export ID DIR` gives one back; adopt takes --restore-missing, and adopt or release --drop-missing")
	for _, m := range s.Missing {
		say("    %s  %s (%s)", m.ID.Short(), m.Path, size(m.Bytes))
	}
}

func printNotes(heading string, notes []folder.Note) {
	const most = 10
	if len(notes) == 0 {
		return
	}
	var bytes int64
	for _, note := range notes {
		bytes += note.Bytes
	}
	say("  %s: %s, %s", heading, count(len(notes), "file"), size(bytes))
	for _, note := range notes[:min(len(notes), most)] {
		say("    %s: %s", note.Path, note.Reason)
	}
	if len(notes) > most {
		fmt.Println("    and more, which --json lists")
	}
}
