//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/folder"
)

const forceHelp = "with --drop-missing, also free files whose disk is absent, or whose stubs lie elsewhere"

var folderID = regexp.MustCompile(`^[0-9a-f]{16}$`)

func (a *app) release() *cobra.Command {
	var options folder.ReleaseOptions
	var all bool
	command := &cobra.Command{
		Use:   "release DIR|ID|--all",
		Short: "Give an adopted folder its plain files back",
		Long: `Give an adopted folder its plain files back, and end its mount.

It checks for room first and needs no FUSE. If it is interrupted, run it again.
The folder's versions go, so restore what you want of them first.
A folder that is gone can also be named by the ID that status shows.`,
		Args: func(command *cobra.Command, args []string) error {
			if all {
				return cobra.ExactArgs(0)(command, args)
			}
			return cobra.ExactArgs(1)(command, args)
		},
		ValidArgsFunction: a.complete(pathArg),
		RunE: a.withFolderStore(func(ctx context.Context, s *store.Store, args []string) error {
			if options.Force && !options.DropMissing {
				return usagef("--force needs --drop-missing")
			}
			if all {
				return a.releaseAll(ctx, s, options)
			}
			dir, released, err := releaseOne(ctx, s, args[0], options)
			if a.json && err == nil {
				err = printJSON(released)
			}
			return a.tellOfRelease(dir, options, released, err)
		}),
	}
	flags := command.Flags()
	flags.BoolVar(&all, "all", false, "release every folder of the store")
	flags.BoolVar(&options.DryRun, "dry-run", false, "check for room, say what would come back, and change nothing")
	flags.BoolVar(&options.DropMissing, "drop-missing", false, "free, for good, the files that status lists as missing")
	flags.BoolVar(&options.Force, "force", false, forceHelp)
	command.MarkFlagsMutuallyExclusive("all", "force")
	return a.withJSON(command)
}

// releaseAll goes on after a folder that fails. It leaves the backups of other stores' folders.
func (a *app) releaseAll(ctx context.Context, s *store.Store, options folder.ReleaseOptions) (failure error) {
	if err := s.MustExist(); err != nil && !a.storeIsDefault() {
		return err
	}
	folders, err := folder.List(s)
	if err != nil {
		return err
	}
	type result struct {
		Path string `json:"path"`
		folder.Released
		Error string `json:"error,omitempty"`
	}
	results := []result{}
	for _, f := range folders {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		name, isOurs := folder.NameToRelease(s, f)
		if !isOurs {
			continue
		}
		_, released, err := releaseOne(ctx, s, name, options)
		results = append(results, result{Path: f.Path, Released: released})
		if err := a.tellOfRelease(f.Path, options, released, err); err != nil {
			if failure = errReported; !errors.Is(err, errReported) {
				results[len(results)-1].Error = err.Error()
				warnError(err)
			}
		}
	}
	if err := a.report(results, func() {
		if len(results) == 0 {
			say("the store %s has no adopted folder", s.Dir())
		}
	}); err != nil {
		return err
	}
	return failure
}

// releaseOne takes a directory or an ID, and returns what to call the folder.
func releaseOne(ctx context.Context, s *store.Store, name string, options folder.ReleaseOptions) (dir string, released folder.Released, err error) {
	if err := awaitMount(ctx, name); err != nil {
		return name, released, err
	}
	if _, err := os.Lstat(name); folderID.MatchString(name) && os.IsNotExist(err) {
		released, err := folder.ReleaseByID(ctx, s, name, options)
		return name, released, err
	}
	adopted, err := folder.Find(s, name)
	if err != nil && !errors.Is(err, folder.ErrNotAdopted) {
		return name, released, err
	}
	dir = adopted.Path
	if !options.DryRun {
		if mounted, err := isServed(dir); err != nil {
			return dir, released, err
		} else if mounted {
			options.Unmount = func() error { return unmountForGood(dir) }
		}
	}
	var finish func()
	options.Progress, finish = progress("releasing")
	defer finish()
	released, err = folder.Release(ctx, s, dir, options)
	return dir, released, err
}

func (a *app) tellOfRelease(dir string, options folder.ReleaseOptions, released folder.Released, err error) error {
	if options.DropMissing && !options.DryRun {
		warnDropped(released.Dropped, err)
	}
	if err != nil {
		if released.Files > 0 && !options.DryRun {
			warn(fmt.Sprintf("%s brought back so far: run this again for the rest, or `tensorfs adopt` to use them all", count(released.Files, "file")))
		}
		return err
	}
	if !a.json {
		printRelease(dir, released, options.DryRun)
	}
	if released.Missing > 0 {
		warn(fmt.Sprintf("the store keeps %s: `tensorfs status` says how to get them back, and --drop-missing frees them", count(released.Missing, "missing file")))
	}
	remains := " is still a stub: "
	if options.DryRun {
		remains = " would stay a stub: "
	}
	for _, problem := range released.Problems {
		warn(problem.Path + remains + problem.Reason)
	}
	if len(released.Problems) > 0 {
		return errReported
	}
	return nil
}

func printRelease(dir string, released folder.Released, isDryRun bool) {
	if released.MovedTo != "" {
		say("%s has moved to %s, where it stays adopted", dir, released.MovedTo)
		return
	}
	would := ""
	if isDryRun {
		would = "would be "
	}
	say("%s: %s (%s) %sbrought back", dir, count(released.Files, "file"), size(released.Bytes), would)
	if released.OldVersions > 0 {
		say("  %s %sdropped, with what only they had", count(released.OldVersions, "old version"), would)
	}
	if isDryRun && released.DroppedFiles > 0 {
		say("  %s (%s) would be freed for good", count(released.DroppedFiles, "missing file"), size(released.DroppedBytes))
	}
	if released.Files > 0 {
		say("  a copy of it that was made while it was not mounted holds stubs, which work only until it is released")
	}
}
