// Tensorfs keeps model checkpoints by content and mounts them as plain directories.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

// The exit codes.
const (
	done = iota
	failed
	wrongUsage
)

// errReported fails a command that has printed why.
var errReported = errors.New("reported")

// usageError is a mistake in the command line that only a command can see.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// app is what commands share.
type app struct {
	storeDir string
	json     bool
	// started is set once the command line has been accepted.
	started bool
}

// Only during init is a goroutine sure to be on the first thread.
func init() { runtime.LockOSThread() }

// main keeps the first thread idle. The kernel hands it the signals, which it
// could not take while it was waiting for a mount that does not answer.
func main() {
	code := make(chan int)
	go func() { code <- run() }()
	os.Exit(<-code)
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "tensorfs",
		Short: "Keep every tensor once, and mount models as plain directories",
		Example: "  tensorfs add ./llama\n" +
			"  tensorfs mount ~/mnt --daemon\n" +
			"  ls ~/mnt/models/llama",
		Version:      describeBuild(),
		SilenceUsage: true, SilenceErrors: true,
	}
	root.PersistentFlags().StringVar(&a.storeDir, "store", "", "the store's `DIR` (default $TENSORFS_STORE, else $XDG_DATA_HOME/tensorfs)")
	cobra.EnableCommandSorting = false
	root.AddCommand(a.folderCommands()...)
	root.AddCommand(
		a.add(), a.mount(), a.unmount(), a.ls(), a.log(), a.inspect(), a.diff(), a.du(), a.related(), a.export(),
		a.tag(), a.mv(), a.rm(), a.warm(), a.gc(), a.verify(), a.reindex(), a.upgrade(),
		a.backup(), a.pin(), a.recover(), a.tendBackup(), a.push(), a.pull(), a.serve(), a.neuron(), a.workload(),
	)
	root.AddCommand(a.man())
	explain(root)
	return root
}

func run() int {
	slog.SetDefault(slog.New(notices{}))
	a := &app{}
	command, err := a.root().ExecuteC()
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return done
	case misused || !a.started:
		warn(err.Error())
		fmt.Fprintf(os.Stderr, "usage: %s\nSee `%s --help`.\n", command.UseLine(), command.CommandPath())
		return wrongUsage
	case errors.Is(err, context.Canceled):
		warn("interrupted")
	case isFull(err):
		warn(err.Error() + ": " + cureForFullDisk(command))
	case !errors.Is(err, errReported):
		warnError(err)
	}
	return failed
}

// cureForFullDisk does not offer gc to one who is copying out of the store, as it drops what they may be after.
func cureForFullDisk(command *cobra.Command) string {
	switch command.Name() {
	case "restore", "export", "push":
		return "make room there, or write to another disk"
	}
	return "make room, in a store with `tensorfs rm` and `tensorfs gc`"
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// limitMemory has the collector work harder rather than let a large heap double.
func limitMemory() {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(192 << 20)
	}
}

// withStore makes the body of a command. Ctrl-C ends its context and its waits for locks, and a second one the process.
func (a *app) withStore(body func(ctx context.Context, s *store.Store, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if command.Flags().Changed("store") && a.storeDir == "" {
			return usagef("--store is empty")
		}
		a.started = true
		s, err := a.open()
		if err != nil {
			return err
		}
		defer watchBackup(s, openMountLog)() // after Close, which waits for what is being fetched
		defer s.Close()
		ctx, stop := untilSignal(command.Context())
		defer stop()
		return body(ctx, s.WithContext(ctx), args)
	}
}

func untilSignal(ctx context.Context) (_ context.Context, stop func()) {
	ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

func (a *app) open() (*store.Store, error) {
	dir, err := a.dir()
	if err != nil {
		return nil, err
	}
	return store.Open(dir)
}

// dir returns the directory of the store.
func (a *app) dir() (string, error) {
	if dir := cmp.Or(a.storeDir, os.Getenv("TENSORFS_STORE")); dir != "" {
		return dir, nil
	}
	dir, err := xdgDir("XDG_DATA_HOME", ".local/share")
	if err != nil {
		return "", fmt.Errorf("%w: name the store with --store", err)
	}
	return dir, nil
}

func stateDir() (string, error) { return xdgDir("XDG_STATE_HOME", ".local/state") }

// openMountLog opens the log of all that runs in the background.
func openMountLog() (*os.File, error) {
	dir, err := stateDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, "mount.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}

// xdgDir returns our directory under one of the XDG base directories.
func xdgDir(variable, inHome string) (string, error) {
	if base := os.Getenv(variable); filepath.IsAbs(base) {
		return filepath.Join(base, "tensorfs"), nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, inHome, "tensorfs"), err
}

// withJSON gives a command the flag --json.
func (a *app) withJSON(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return command
}
