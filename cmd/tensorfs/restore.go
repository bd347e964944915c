//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/folder"
)

var versionID = regexp.MustCompile(`^[0-9a-fA-F]{8,64}$`)

func (a *app) restore() *cobra.Command {
	var options folder.RestoreOptions
	var list bool
	var at string
	command := &cobra.Command{
		Use:   "restore PATH",
		Short: "Bring back what was removed or overwritten in an adopted folder",
		Long: `Bring back what was removed or overwritten in an adopted folder.

PATH is the folder or anything in it, and need not exist any more. It comes from
the newest version that has something to bring back, with its small files, links,
modes and times. A file that is there and differs is left, unless --force is given.

With --to it needs only the store, which may be a copy or have pulled the folder.
It then writes the last version that has PATH, unless --version or --at chooses.`,
		Example: "  tensorfs restore --list ./runs\n" +
			"  tensorfs restore runs/checkpoint-50\n" +
			"  tensorfs restore runs/best --at 2h --to ./best-before",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(pathArg),
	}
	flags := command.Flags()
	flags.BoolVar(&list, "list", false, "list what was removed or overwritten, and until when it is kept")
	flags.StringVar(&options.Version, "version", "", "take it from the version with this `ID`, which log lists")
	flags.StringVar(&at, "at", "", "take it as it was at `TIME`: \"2027-01-31 14:00\", 14:00, or 2h for two hours ago")
	flags.StringVar(&options.To, "to", "", "write plain files into `DIR`, and leave the folder alone")
	flags.BoolVar(&options.Force, "force", false, "replace the files that differ")
	command.MarkFlagsMutuallyExclusive("list", "version", "at")
	command.MarkFlagsMutuallyExclusive("list", "to")
	command.MarkFlagsMutuallyExclusive("list", "force")
	command.RunE = a.withStoreAround(func(ctx context.Context, s *store.Store, args []string) (err error) {
		switch {
		case args[0] == "" || flags.Changed("to") && options.To == "":
			return usagef("a path is empty")
		case flags.Changed("version") && !versionID.MatchString(options.Version):
			return usagef("--version takes 8 or more hex digits of an ID, not %q", options.Version)
		case flags.Changed("at"):
			if options.At, err = parseTime(at, time.Now()); err != nil {
				return err
			}
		}
		if err := s.MustExist(); err != nil {
			return err
		}
		if list {
			return a.listLosses(ctx, s, args[0])
		}
		return a.restorePath(ctx, s, args[0], options)
	})
	return a.withJSON(command)
}

// withStoreAround is withFolderStore for a path that may lie in a folder.
func (a *app) withStoreAround(body func(context.Context, *store.Store, []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		var dirs []string
		absolute, _ := filepath.Abs(args[0]) // without one no folder is found
		if dir, found := adoptedAround(absolute); found {
			dirs = []string{dir}
		}
		return a.withFolderStore(func(ctx context.Context, s *store.Store, _ []string) error { return body(ctx, s, args) })(command, dirs)
	}
}

func (a *app) listLosses(ctx context.Context, s *store.Store, path string) error {
	losses, err := folder.Losses(ctx, s, path)
	if err != nil {
		return err
	}
	return a.report(losses, func() {
		if len(losses) == 0 {
			say("the store keeps nothing that was removed or overwritten in %s", path)
			say("old versions go with gc, after a week, or once they take more than a tenth of the disk's free space")
			return
		}
		t := newTable("PATH", "WAS", "AT", "FILES", "SIZE", "VERSION", "KEPT UNTIL")
		for _, loss := range losses {
			t.row(fromHere(loss.Path), loss.How, when(loss.Time), loss.Files, size(loss.Bytes), loss.Version.Short(), when(loss.Until))
		}
		t.flush()
	})
}

// fromHere shortens a path that lies under the working directory.
func fromHere(path string) string {
	here, _ := os.Getwd() // without one the path stays as it is
	if short, err := filepath.Rel(here, path); err == nil && filepath.IsLocal(short) {
		return short
	}
	return path
}

func (a *app) restorePath(ctx context.Context, s *store.Store, path string, options folder.RestoreOptions) error {
	var finish func()
	options.Progress, finish = progress("restoring")
	restored, err := folder.Restore(ctx, s, path, options)
	finish()
	if err != nil {
		if restored.Files > 0 {
			warn(count(restored.Files, "file") + " restored so far: run this again with --version " + restored.Version.Short() + " for the rest")
		}
		return err
	}
	if err := a.report(restored, func() {
		line := fmt.Sprintf("%s: %s (%s) restored from the version %s of %s",
			restored.Path, count(restored.Files, "file"), size(restored.Bytes), restored.Version.Short(), when(restored.Time))
		if restored.Unchanged > 0 {
			line += fmt.Sprintf("; %s there already", count(restored.Unchanged, "file"))
		}
		say("%s", line)
	}); err != nil {
		return err
	}
	warnAll("", restored.Notices, restored.Problems)
	warnAll("left as it is, though it differs: ", restored.Differing)
	if len(restored.Differing) > 0 {
		return fmt.Errorf("%s not restored: add --version %s and either --force to replace, or --to DIR", count(len(restored.Differing), "path"), restored.Version.Short())
	} else if len(restored.Problems) > 0 {
		return errReported
	}
	return nil
}

// logFolder is log for a path that is or lies in an adopted folder.
func (a *app) logFolder(ctx context.Context, s *store.Store, path string) error {
	versions, err := folder.Log(ctx, s, path)
	if err != nil {
		return err
	} else if len(versions) == 0 {
		return fmt.Errorf("no version of its folder has %s", path)
	}
	return a.report(versions, func() {
		t := newTable("ID", "TIME", "SIZE", "FILES", "ADDED", "CHANGED", "REMOVED")
		for _, v := range versions {
			t.row(v.ID.Short(), when(v.Time), size(v.Size), v.Files, v.Added, v.Changed, v.Removed)
		}
		t.flush()
	})
}

func isInNoFolder(err error) bool { return errors.Is(err, folder.ErrNotAdopted) }
