//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
	"tensorfs/store/realpath"
)

// overview is what status reports.
type overview struct {
	Store storeOverview `json:"store"`
	// Mounts are those of any store, but for the Folders.
	Mounts  []fusefs.Mounted `json:"mounts"`
	Folders []folder.Status  `json:"folders"`
	// Backup is nil if the store has none.
	Backup *store.BackupStatus `json:"backup"`

	// stopped are the mounts that do not answer.
	stopped []string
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
		Use:   "status [DIR]",
		Short: "Show the store, its mounts and its adopted folders",
		Long: `Show the store, its backup, its mounts and its adopted folders. With DIR, the store is that of this folder.

It fails if a folder is not mounted, if a mount does not answer, if the backup is
more than a day behind, or if it knows of damage. Only verify reads every byte.`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: a.complete(pathArg),
		RunE: a.withFolderStore(func(ctx context.Context, s *store.Store, args []string) error {
			// Only the default store may be one that is yet to be made.
			if err := s.MustExist(); err != nil && !a.storeIsDefault() {
				return err
			}
			refreshUnit(ctx, s)
			limitMemory()
			o, err := overviewOf(ctx, s)
			if err != nil {
				return err
			}
			if len(args) > 0 && !o.has(args[0]) {
				return fmt.Errorf("%s is no adopted folder of the store %s, and remembers no other that is there", args[0], s.Dir())
			}
			if err := a.report(o, func() { printOverview(o) }); err != nil {
				return err
			}
			if !o.isHealthy() {
				return errReported
			}
			return nil
		}),
	})
}

// has tries the path as it is first, since a link may have taken the place of a folder.
func (o overview) has(dir string) bool {
	has := func(path string) bool {
		return slices.ContainsFunc(o.Folders, func(f folder.Status) bool { return f.Path == path })
	}
	absolute, _ := filepath.Abs(dir) // "" is no folder's path
	return has(absolute) || has(realpath.Key(dir))
}

// isHealthy reports whether all that the store is meant to show can be read.
func (o overview) isHealthy() bool {
	store := realpath.Key(o.Store.Path)
	isDown := func(m fusefs.Mounted) bool { return (m.Dead || m.Stopped) && m.Store == store }
	isUnreadable := func(f folder.Status) bool {
		isWanted := !f.Foreign && (!f.Released || f.Absorbed > 0)
		return len(f.Damage) > 0 || isWanted && !f.Mounted
	}
	if o.Backup != nil && !o.Backup.Healthy {
		return false
	}
	return len(o.Store.Damage) == 0 && !slices.ContainsFunc(o.Mounts, isDown) && !slices.ContainsFunc(o.Folders, isUnreadable)
}

func overviewOf(ctx context.Context, s *store.Store) (o overview, err error) {
	usage, err := s.Measure(ctx)
	if err != nil {
		return o, err
	}
	o.Store = storeOverview{s.Dir(), len(usage.Names), usage.Logical, usage.Stored, append([]string{}, usage.Damage...)}
	if o.Mounts, err = fusefs.Mounts(); err != nil {
		return o, err
	}
	folders, err := folder.List(s)
	if err != nil {
		return o, err
	}
	for _, m := range o.Mounts {
		if m.Stopped {
			o.stopped = append(o.stopped, m.Dir)
		}
	}
	o.Folders = []folder.Status{}
	for _, adopted := range folders {
		status, err := folder.Describe(ctx, s, adopted, o.stopped)
		if ctx.Err() != nil {
			return o, ctx.Err()
		} else if err != nil { // the others are still worth showing
			status.Damage = []folder.Note{{Path: ".", Reason: err.Error()}}
		}
		o.Folders = append(o.Folders, status)
	}
	o.Mounts = slices.DeleteFunc(o.Mounts, func(m fusefs.Mounted) bool {
		return m.Folder && slices.ContainsFunc(o.Folders, func(f folder.Status) bool { return f.Path == m.Dir && !f.Absent })
	})
	// It comes last, so that a backup which is current has the versions that are shown.
	o.Backup, err = backupOf(ctx, s)
	return o, err
}

func printOverview(o overview) {
	s := o.Store
	say("store %s: %s, %s; %s stored for %s", s.Path, count(s.Models, "model"), count(len(o.Folders), "adopted folder"), size(s.Stored), size(s.Plain))
	for _, damage := range s.Damage {
		say("  damage: %s: run `tensorfs verify`", damage)
	}
	if o.Backup != nil {
		printBackup(*o.Backup)
		printNotBackedUp(o.Folders)
	}
	for _, m := range o.Mounts {
		line := "mount " + m.Dir
		if m.Store != "" && m.Store != realpath.Key(s.Path) {
			line += " of the store " + m.Store
		}
		if m.Dead {
			line += ": its process has died: mount it again"
		} else if m.Stopped {
			line += ": it does not answer: if its process is stopped, continue it with `kill -CONT`"
		}
		say("%s", line)
	}
	for _, status := range o.Folders {
		say("")
		printFolder(s.Path, status, slices.Contains(o.stopped, status.Path))
	}
}

func printNotBackedUp(folders []folder.Status) {
	for _, f := range folders {
		if len(f.NotStored) > 0 {
			say("  it lacks %s of %s, listed below", count(len(f.NotStored), "file"), f.Path)
		}
	}
}

func printSaving(s folder.Status, takes, absorbed string) {
	saved := max(s.Plain-s.Holes-s.Stored, 0)
	share := ""
	if s.Plain > 0 {
		share = fmt.Sprintf(" (%s, %s saved)", percent(s.Stored, s.Plain), size(saved-s.Shared))
	}
	say("%s %s %s for %s%s; %d of %s %s", s.Path, takes, size(s.Stored), size(s.Plain), share, s.Absorbed, count(s.Files, "file"), absorbed)
	if s.Shared > 0 {
		say("  %s of the originals were shared with a snapshot or a reflink: the disk gains that only once those are gone", size(s.Shared))
	}
	if s.Shared > saved {
		say("  until then it has %s less room than with plain files", size(s.Shared-saved))
	}
}

func printFolder(store string, s folder.Status, isStopped bool) {
	if s.Absent {
		say("%s takes %s in the store", s.Path, size(s.Stored))
	} else {
		printSaving(s, "takes", "absorbed")
	}
	command := func(verb string) string { return shellLine([]string{"tensorfs", verb, s.Path}) }
	forget := shellLine([]string{"tensorfs", "--store", store, "release", s.ID, "--drop-missing"})
	rebuild := command("restore")
	if s.Absent && s.Version != nil && (isStopped || exists(s.Path)) { // another directory has its path
		rebuild += " --version " + s.Version.ID.Short() + " --to DIR"
	}
	switch {
	case s.Released && s.Absent && s.Version != nil:
		say("  it is gone, and no longer adopted: `%s` rebuilds it, and `%s` frees it", rebuild, forget)
	case s.Released && s.Absorbed == 0 && (s.Version == nil || len(s.Missing) > 0):
		say("  it is no longer adopted")
	case s.Foreign && s.Version != nil:
		say("  it is another store's, which this one has pulled or is a copy of: `%s` rebuilds it", rebuild)
	case s.Foreign:
		say("  it is another store's, which this one has pulled or is a copy of: put the directory back and adopt it, or make an empty one and run `%s --restore-missing`", command("adopt"))
	case s.Absent:
		say("  the directory is gone: mount its disk, or if it has moved, adopt it where it is now; if it was deleted, `%s` rebuilds it, and `%s` frees it", rebuild, forget)
	case s.Silent && isStopped:
		say("  its mount does not answer: if its process is stopped, continue it with `kill -CONT`")
	case s.Silent:
		say("  the process that served it has died, and nothing is lost: run `%s`", command("adopt"))
	case s.Released:
		say("  its release has not finished: run `%s`", command("release"))
	case !s.Mounted && !slices.ContainsFunc(s.Damage, func(n folder.Note) bool { return n.Path == "." }): // or that says why
		say("  it is not mounted, so its absorbed files cannot be read: run `%s`", command("adopt"))
	}
	if v := s.Version; v != nil {
		say("  version %s of %s; %s kept for undo, holding %s", v.ID.Short(), when(v.Time), count(s.OldVersions, "old version"), size(s.OldBytes))
	}
	if s.Evicted > 0 {
		say("  %s of that is only in the backup", size(s.Evicted))
	}
	if len(s.Beneath) > 0 {
		say("  nothing is absorbed until these, which are still beneath the mount, have ended or left it:")
	}
	for _, process := range s.Beneath {
		say("    %s", process)
	}
	printNotes("waiting", s.Waiting)
	printNotes("left alone", s.LeftAlone)
	printNotes("in no version or backup", s.NotStored)
	printNotes("damage", s.Damage)
	if len(s.Missing) == 0 || s.Foreign && s.Version != nil {
		return
	}
	var bytes int64
	for _, m := range s.Missing {
		bytes += m.Bytes
	}
	say("  missing, but kept: %s, %s", count(len(s.Missing), "file"), size(bytes))
	say("  `tensorfs export ID DIR` gives one back; adopt takes --restore-missing, and adopt or release --drop-missing")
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

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
