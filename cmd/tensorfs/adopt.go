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

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
)

func (a *app) folderCommands() []*cobra.Command {
	return append(a.daemonCommands(), a.adopt(), a.restore(), a.release(), a.status(), a.service())
}

type adoptOptions struct {
	folder.Settings
	minSize                       string
	dryRun, noService, foreground bool
	dropMissing, restoreMissing   bool
	yes, force                    bool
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
A folder remembers its store and its settings. release undoes it all.

At a terminal, the first adopt of a folder shows what it would save, and asks.`,
		Example:           "  tensorfs adopt ~/.cache/huggingface",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(pathArg),
	}
	flags := command.Flags()
	flags.BoolVar(&options.dryRun, "dry-run", false, "say what would be saved, and change nothing")
	flags.StringArrayVar(&options.Exclude, "exclude", nil, "leave plain what matches `GLOB`; may be repeated")
	flags.StringVar(&options.minSize, "min-size", "", "leave plain the files that are smaller than `SIZE` (default 1MiB, and 64MiB for a file without tensors)")
	flags.BoolVarP(&options.yes, "yes", "y", false, "do not ask at a terminal")
	flags.DurationVar(&options.Settle, "settle", 2*time.Minute, "absorb a new file once it has not changed for `DURATION`")
	flags.BoolVar(&options.AllowOther, "allow-other", os.Geteuid() == 0, "let in other users and containers, as far as the modes do")
	flags.BoolVar(&options.noService, "no-service", false, "do without the service that mounts DIR again after a reboot")
	flags.BoolVar(&options.foreground, "foreground", false, "serve in this process, until Ctrl-C or unmount, and install no service")
	flags.BoolVar(&options.dropMissing, "drop-missing", false, "free, for good, the files that status lists as missing")
	flags.BoolVar(&options.force, "force", false, forceHelp)
	flags.BoolVar(&options.restoreMissing, "restore-missing", false, "put the files that status lists as missing back at their paths")
	command.MarkFlagsMutuallyExclusive("dry-run", "drop-missing", "restore-missing")
	command.MarkFlagsMutuallyExclusive("foreground", "drop-missing")
	command.RunE = a.withFolderStore(func(ctx context.Context, s *store.Store, args []string) error {
		if err := awaitMount(ctx, args[0]); err != nil {
			return err
		}
		adopted, err := folder.Find(s, args[0])
		known := err == nil
		if !known && !errors.Is(err, folder.ErrNotAdopted) {
			return err
		}
		if err := options.complete(flags, adopted.Settings, adopted.ID != ""); err != nil {
			return err
		}
		isNew := !known || adopted.Released
		if options.dryRun {
			return a.adoptDryRun(ctx, s, adopted.Path, isNew, options.Settings)
		}
		return a.adoptFolder(ctx, s, adopted, isNew, options)
	})
	return a.withJSON(command)
}

// complete checks the flags, and takes those that are not given from what the folder had.
func (o *adoptOptions) complete(flags *pflag.FlagSet, had folder.Settings, known bool) error {
	o.MinSize, o.MinSizeWithoutTensors = folder.DefaultMinSize, folder.DefaultMinSizeWithoutTensors
	if flags.Changed("min-size") {
		size, err := humanize.ParseBytes(o.minSize)
		if err != nil || int64(size) < 0 {
			return usagef("--min-size takes a size such as 1MiB, not %q", o.minSize)
		}
		o.MinSize, o.MinSizeWithoutTensors = int64(size), int64(size)
	} else if known {
		o.MinSize, o.MinSizeWithoutTensors = had.MinSize, had.MinSizeWithoutTensors
	}
	if o.force && !o.dropMissing {
		return usagef("--force needs --drop-missing")
	}
	if o.Settle < 0 {
		return usagef("--settle takes a duration such as 2m, not %v", o.Settle)
	}
	if known && !flags.Changed("exclude") {
		o.Exclude = had.Exclude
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

func estimateFolder(ctx context.Context, s *store.Store, dir string, settings folder.Settings) (folder.Status, error) {
	update, finish := progress("estimating")
	defer finish()
	return folder.Estimate(ctx, s, dir, settings, update)
}

func printEstimate(status folder.Status) {
	printSaving(status, "would take", "would be absorbed")
	printNotes("left alone", status.LeftAlone)
}

func (a *app) adoptDryRun(ctx context.Context, s *store.Store, dir string, isNew bool, settings folder.Settings) error {
	if !isNew {
		return fmt.Errorf("%s is adopted already: `tensorfs status` shows what it saves", dir)
	}
	status, err := estimateFolder(ctx, s, dir, settings)
	if err != nil {
		return err
	}
	// An estimate is worth having while a job still runs in the folder.
	if err := folder.Precheck(ctx, s, dir, !a.storeIsDefault()); err != nil {
		warn("as things stand, " + err.Error())
	}
	return a.report(status, func() { printEstimate(status) })
}

func (a *app) adoptFolder(ctx context.Context, s *store.Store, adopted folder.Adopted, isNew bool, options adoptOptions) error {
	dir := adopted.Path
	mounted, err := isServed(dir)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(dir); os.IsNotExist(err) && options.restoreMissing {
		return fmt.Errorf("%s does not exist: make an empty directory there, and run this again", dir)
	}
	// Stubs are of no use without the mount, so only a plain folder is asked about.
	_, notAdopted := os.Lstat(filepath.Join(dir, folder.Reserved))
	asks := notAdopted != nil && !options.yes && !options.restoreMissing && !a.json && isTerminal(os.Stdin) && isTerminal(os.Stderr)
	if isNew && !mounted {
		err = a.precheck(ctx, s, dir, !a.storeIsDefault() || options.restoreMissing)
	}
	if err == nil && asks {
		err = askToAdopt(ctx, s, dir, options.Settings)
	}
	if err != nil {
		return err
	}
	freeBefore := freeSpace(dir)
	defer tellOfRaise(s)()
	order := daemon.Order{Dir: dir, IsFolder: true, Settings: options.Settings, RestoreMissing: options.restoreMissing}
	if options.foreground && !mounted {
		return serveHere(ctx, s, dir, order)
	}
	service := &folderService{store: s, dir: dir, isDeclined: options.noService || options.foreground}
	defer service.tell()
	switch {
	case mounted && isNew:
		return fmt.Errorf("%s is mounted already, and is no folder of this store: name its store with --store", dir)
	case notAdopted != nil && !mounted && !options.restoreMissing:
		if err := service.require(ctx, options.AllowOther); err != nil {
			return err
		}
	}
	if !mounted {
		order.FirstRound = isNew
		mounted, err = a.startFolder(ctx, s, order, func() { service.ensure(ctx) })
	}
	switch {
	case err != nil || !mounted:
	case options.restoreMissing:
		err = fmt.Errorf("--restore-missing works only with a new mount: run `tensorfs unmount %s` first", dir)
	case options.AllowOther != adopted.AllowOther && !isNew:
		err = fmt.Errorf("--allow-other changes only with a new mount: run `tensorfs unmount %s` first", dir)
	default:
		service.ensure(ctx)
		err = folder.Configure(ctx, s, dir, options.Settings)
	}
	var dropped folder.Dropped
	if err == nil && options.dropMissing {
		dropped, err = folder.DropMissing(ctx, s, dir, options.force)
		warnDropped(dropped, err)
	}
	if err != nil {
		return err
	}
	status, noVersion, err := statusWithVersion(ctx, s, dir)
	if err != nil {
		return err
	}
	if err := a.report(struct {
		folder.Status
		folder.Dropped
	}{status, dropped}, func() {
		printFolder(s.Dir(), status, false)
		if isNew && !asks {
			printWhatChanges(s, dir, status.Settings)
		}
	}); err != nil {
		return err
	}
	if notAdopted != nil && folder.SharesDisk(s, dir) {
		checkGain(status, freeSpace(dir)-freeBefore)
	}
	if filepath.IsAbs(adopted.ID) && status.MinSizeWithoutTensors > status.MinSize { // in format 2 its path was its ID
		warn("absorbed files without tensors of less than " + size(status.MinSizeWithoutTensors) + " now become plain again, as far as there is room")
	}
	if len(status.Damage) > 0 {
		return fmt.Errorf("%s is mounted, but has damage", dir)
	}
	if status.NeedsRoom > 0 {
		return fmt.Errorf("some files did not fit into the store, and are still plain: free %s on the disk of %s, and run this again", size(status.NeedsRoom), s.Dir())
	}
	// A full disk must still mount, or nothing could be removed.
	if noVersion != nil && !isNew {
		warn(noVersion.Error())
		return nil
	}
	return noVersion
}

// statusWithVersion first waits for a version of a folder that has none, and says why if it gets none.
func statusWithVersion(ctx context.Context, s *store.Store, dir string) (status folder.Status, noVersion, err error) {
	if versions, _ := folder.Log(ctx, s, dir); len(versions) == 0 {
		_, noVersion = folder.Commit(ctx, s, dir, folder.Removals)
	}
	status, err = folder.StatusOf(ctx, s, dir)
	return status, noVersion, err
}

// tellOfRaise returns a function that repeats the daemon's notice, which only its log gets.
func tellOfRaise(s *store.Store) (tell func()) {
	path := filepath.Join(s.Dir(), "format")
	before, _ := os.ReadFile(path) // a new store has none
	return func() {
		if after, _ := os.ReadFile(path); len(before) > 0 && string(after) != string(before) {
			warn("raised " + s.Dir() + " to the latest store format, which older versions of tensorfs do not open")
		}
	}
}

// freeSpace is 0 if it cannot be told.
func freeSpace(dir string) int64 {
	var stat syscall.Statfs_t
	_ = syscall.Statfs(dir, &stat)
	return int64(stat.Bavail) * stat.Frsize
}

// checkGain is for the file systems, such as ZFS, that do not say which extents a snapshot holds.
func checkGain(status folder.Status, gained int64) {
	const aboveNoise = 1 << 30
	if saved := status.Plain - status.Holes - status.Stored - status.Shared; saved > aboveNoise && gained < saved/2 {
		warn(fmt.Sprintf("so far the disk has gained only %s: a snapshot may still hold the originals", size(gained)))
	}
}

func warnDropped(dropped folder.Dropped, failure error) {
	if failure != nil && dropped.DroppedFiles == 0 {
		return
	}
	warn(fmt.Sprintf("%s (%s) freed for good", count(dropped.DroppedFiles, "missing file"), size(dropped.DroppedBytes)))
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

// withFolderStore is withStore for a command whose argument is a folder, which remembers its store.
func (a *app) withFolderStore(body func(ctx context.Context, s *store.Store, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if len(args) > 0 && a.storeIsDefault() && !command.Flags().Changed("store") {
			if dir, found := folder.StoreOf(args[0]); found {
				a.storeDir = dir
			}
		}
		return a.withStore(body)(command, args)
	}
}
