//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
)

func (a *app) folderCommands() []*cobra.Command {
	return []*cobra.Command{a.adopt(), a.release(), a.status(), a.service(), a.absorbWorker()}
}

type adoptOptions struct {
	folder.Settings
	minSize                       string
	dryRun, noService, foreground bool
	dropMissing, restoreMissing   bool
}

func (a *app) adopt() *cobra.Command {
	var options adoptOptions
	command := &cobra.Command{
		Use:   "adopt DIR",
		Short: "Shrink a folder in place, while its programs go on using it",
		Long: `Shrink a folder in place, while its programs go on using it.

DIR is mounted over itself, and its large files move into the store: those that
are there now, and new ones once they have settled. Through the mount nothing
changes. Without it such a file is a dangling link, until adopt is run again.
A folder keeps the settings that it has been given. release undoes it all.`,
		Example:           "  tensorfs adopt ~/.cache/huggingface",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(pathArg),
	}
	flags := command.Flags()
	flags.BoolVar(&options.dryRun, "dry-run", false, "say what would be saved, and change nothing")
	flags.StringArrayVar(&options.Exclude, "exclude", nil, "leave plain what matches `GLOB`; may be repeated")
	flags.StringVar(&options.minSize, "min-size", "1MiB", "leave plain the files that are smaller than `SIZE`")
	flags.DurationVar(&options.Settle, "settle", 2*time.Minute, "absorb a new file once it has not changed for `DURATION`")
	flags.BoolVar(&options.AllowOther, "allow-other", os.Geteuid() == 0, "let in other users and containers, as far as the modes do")
	flags.BoolVar(&options.noService, "no-service", false, "do not install the service that mounts DIR after a reboot")
	flags.BoolVar(&options.foreground, "foreground", false, "serve in this process, until Ctrl-C or unmount, and install no service")
	flags.BoolVar(&options.dropMissing, "drop-missing", false, "free, for good, the files that status lists as missing")
	flags.BoolVar(&options.restoreMissing, "restore-missing", false, "put the files that status lists as missing back at their paths")
	command.MarkFlagsMutuallyExclusive("dry-run", "drop-missing", "restore-missing")
	command.MarkFlagsMutuallyExclusive("foreground", "drop-missing")
	command.RunE = a.withStore(func(ctx context.Context, s *store.Store, args []string) error {
		if err := awaitMount(ctx, args[0]); err != nil {
			return err
		}
		adopted, err := folder.Find(s, args[0])
		known := err == nil
		if !known && !errors.Is(err, folder.ErrNotAdopted) {
			return err
		}
		if err := options.complete(flags, adopted.Settings, known); err != nil {
			return err
		}
		isNew := !known || adopted.Released
		if options.dryRun {
			return a.estimateFolder(ctx, s, adopted, isNew, options.Settings)
		}
		if isDaemon() {
			return serveFolder(ctx, s, adopted.Path, options.ofFolder(), reportToParent, openProgressPipe(isNew))
		}
		return a.adoptFolder(ctx, s, adopted, isNew, options)
	})
	return a.withJSON(command)
}

// complete checks the flags, and takes those that are not given from what the folder had.
func (o *adoptOptions) complete(flags *pflag.FlagSet, had folder.Settings, known bool) error {
	size, err := humanize.ParseBytes(o.minSize)
	if o.MinSize = int64(size); err != nil || o.MinSize < 0 {
		return usagef("--min-size takes a size such as 1MiB, not %q", o.minSize)
	}
	if o.Settle < 0 {
		return usagef("--settle takes a duration such as 2m, not %v", o.Settle)
	}
	if known && !flags.Changed("exclude") {
		o.Exclude = had.Exclude
	}
	if known && !flags.Changed("min-size") {
		o.MinSize = had.MinSize
	}
	if known && !flags.Changed("settle") {
		o.Settle = had.Settle
	}
	if known && !flags.Changed("allow-other") {
		o.AllowOther = had.AllowOther
	}
	o.Exclude = slices.DeleteFunc(o.Exclude, func(glob string) bool { return glob == "" })
	return nil
}

func (o *adoptOptions) ofFolder() folder.Options {
	return folder.Options{Settings: o.Settings, RestoreMissing: o.restoreMissing}
}

func (a *app) estimateFolder(ctx context.Context, s *store.Store, adopted folder.Adopted, isNew bool, settings folder.Settings) error {
	if !isNew {
		return fmt.Errorf("%s is adopted already: `tensorfs status` shows what it saves", adopted.Path)
	}
	update, finish := progress("estimating")
	status, err := folder.Estimate(ctx, s, adopted.Path, settings, update)
	if finish(); err != nil {
		return err
	}
	return a.report(status, func() {
		printSaving(status, "would take", "would be absorbed")
		printNotes("left alone", status.LeftAlone)
	})
}

func (a *app) adoptFolder(ctx context.Context, s *store.Store, adopted folder.Adopted, isNew bool, options adoptOptions) error {
	dir := adopted.Path
	// The service is installed once the mount answers, as the first round may take hours and be cut short.
	tellOfService := func() {}
	defer func() { tellOfService() }()
	whenMounted := func() { tellOfService = ensureService(ctx, s, dir, options.noService || options.foreground) }
	mounted, err := isServed(dir)
	switch {
	case err != nil:
	case mounted && isNew:
		err = fmt.Errorf("%s is mounted already, and is no folder of this store: name its store with --store", dir)
	case mounted && options.restoreMissing:
		err = fmt.Errorf("--restore-missing works only with a new mount: run `tensorfs unmount %s` first", dir)
	case mounted && options.AllowOther != adopted.AllowOther:
		err = fmt.Errorf("--allow-other changes only with a new mount: run `tensorfs unmount %s` first", dir)
	case mounted:
		whenMounted()
		err = folder.Configure(ctx, s, dir, options.Settings)
	case options.foreground:
		return serveFolder(ctx, s, dir, options.ofFolder(), func(err error) {
			if err == nil {
				say("mounted on %s; Ctrl-C unmounts", dir)
			}
		}, nil)
	default:
		err = a.startFolder(ctx, dir, whenMounted)
	}
	if err == nil && options.dropMissing {
		err = folder.DropMissing(ctx, s, dir)
	}
	if err != nil {
		return err
	}
	status, err := folder.StatusOf(ctx, s, dir)
	if err != nil {
		return err
	}
	return a.report(status, func() {
		printFolder(status)
		if isNew {
			printConsequences(s, status)
		}
	})
}

// isServed reports whether dir is a live mount. It clears a dead one away.
func isServed(dir string) (bool, error) {
	mounts, err := fusefs.Mounts()
	for _, m := range mounts {
		if m.Dir == dir && m.Dead {
			return false, fusefs.Unmount(dir)
		} else if m.Dir == dir {
			return true, nil
		}
	}
	return false, err
}

func printConsequences(s *store.Store, status folder.Status) {
	dir := status.Path
	say("")
	say("From now on:")
	say("  New files of %s or more are absorbed once they have not changed for %v.", size(status.MinSize), status.Settle)
	if !status.AllowOther {
		say("  Other users, root and containers cannot enter it unless it is mounted with --allow-other.")
	}
	say("  Backups that keep to one file system (rsync -x, tar --one-file-system) skip it unless it is named.")
	if onOtherDisk(s.Dir(), dir) {
		say("  Its files take their room on another disk, that of the store %s.", s.Dir())
	}
	if here, err := syscall.Getwd(); err == nil {
		if inside, _ := filepath.Rel(dir, here); filepath.IsLocal(inside) {
			say("  This shell is still beneath the mount: run `cd \"$PWD\"`.")
		}
	}
	say("  `tensorfs release %s` gives plain files back.", dir)
}

// onOtherDisk goes by size, since a mount has a device of its own.
func onOtherDisk(a, b string) bool {
	var first, second syscall.Statfs_t
	return syscall.Statfs(a, &first) == nil && syscall.Statfs(b, &second) == nil && first.Blocks != second.Blocks
}
