//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
)

const forceHelp = "with --drop-missing, also free files whose disk is absent, or whose stubs lie elsewhere"

var folderID = regexp.MustCompile(`^[0-9a-f]{16}$`)

func (a *app) release() *cobra.Command {
	var options folder.ReleaseOptions
	command := &cobra.Command{
		Use:   "release DIR|ID",
		Short: "Give an adopted folder its plain files back",
		Long: `Give an adopted folder its plain files back, and end its mount.

It checks for room first and needs no FUSE. If it is interrupted, run it again.
A folder that is gone can also be named by the ID that status shows.`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(pathArg),
		RunE: a.withFolderStore(func(ctx context.Context, s *store.Store, args []string) error {
			if options.Force && !options.DropMissing {
				return usagef("--force needs --drop-missing")
			}
			if err := awaitMount(ctx, args[0]); err != nil {
				return err
			}
			if _, err := os.Lstat(args[0]); folderID.MatchString(args[0]) && os.IsNotExist(err) {
				released, err := folder.ReleaseByID(ctx, s, args[0], options)
				return a.reportRelease(args[0], options, released, err)
			}
			adopted, err := folder.Find(s, args[0])
			if err != nil && !errors.Is(err, folder.ErrNotAdopted) {
				return err
			}
			return a.releaseFolder(ctx, s, adopted.Path, options)
		}),
	}
	command.Flags().BoolVar(&options.DropMissing, "drop-missing", false, "free, for good, the files that status lists as missing")
	command.Flags().BoolVar(&options.Force, "force", false, forceHelp)
	return a.withJSON(command)
}

func (a *app) releaseFolder(ctx context.Context, s *store.Store, dir string, options folder.ReleaseOptions) error {
	mounted, err := isServed(dir)
	if err != nil {
		return err
	}
	if mounted {
		options.Unmount = func() error { return fusefs.Unmount(dir) }
	}
	var finish func()
	options.Progress, finish = progress("releasing")
	released, err := folder.Release(ctx, s, dir, options)
	finish()
	return a.reportRelease(dir, options, released, err)
}

func (a *app) reportRelease(dir string, options folder.ReleaseOptions, released folder.Released, err error) error {
	if options.DropMissing {
		warnDropped(released.Dropped, err)
	}
	if err != nil {
		if released.Files > 0 {
			warn(fmt.Sprintf("%s brought back so far: run this again for the rest, or `tensorfs adopt` to use them all", count(released.Files, "file")))
		}
		return err
	}
	if err := a.report(released, func() {
		if released.MovedTo != "" {
			say("%s has moved to %s, where it stays adopted", dir, released.MovedTo)
		} else {
			say("%s: %s (%s) brought back", dir, count(released.Files, "file"), size(released.Bytes))
		}
	}); err != nil {
		return err
	}
	if released.Missing > 0 {
		warn(fmt.Sprintf("the store keeps %s whose stubs are missing: `tensorfs status` lists them, and --drop-missing frees them", count(released.Missing, "file")))
	}
	for _, problem := range released.Problems {
		warn(problem.Path + " is still a stub: " + problem.Reason)
	}
	if len(released.Problems) > 0 {
		return errReported
	}
	return nil
}
