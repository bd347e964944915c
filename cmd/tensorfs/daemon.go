//go:build linux

package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/store"
	"tensorfs/store/folder"
)

// daemonCommands are the bodies of the daemon's processes.
func (a *app) daemonCommands() []*cobra.Command {
	hidden := func(name string, body func(context.Context) error) *cobra.Command {
		return &cobra.Command{
			Use: name, Hidden: true, Args: cobra.NoArgs,
			RunE: func(command *cobra.Command, _ []string) error {
				a.started = true
				return body(command.Context())
			},
		}
	}
	logged := func(name string, body func(store string, log *slog.Logger) error) *cobra.Command {
		return hidden(name, func(context.Context) error {
			limitMemory()
			log := startLog("store", a.storeDir)
			if err := body(a.storeDir, log); err != nil {
				log.Error(err.Error())
				return errReported
			}
			return nil
		})
	}
	return []*cobra.Command{
		logged(daemon.KeeperCommand, daemon.Keep),
		logged(daemon.WorkerCommand, work),
		hidden(daemon.FenceCommand, func(context.Context) error { return daemon.Fence() }),
		hidden(daemon.AbsorbCommand, folder.Work),
	}
}

// work is the body of a worker, which also sees to it that the backup is kept current.
func work(dir string, log *slog.Logger) error {
	if s, err := store.Open(dir); err == nil { // or the mounts say what is wrong
		defer watchBackup(s, nil)()
	}
	return daemon.Work(dir, log)
}

func daemonOf(s *store.Store) (daemon.Daemon, error) {
	d, err := daemon.For(s.Dir())
	d.OpenLog = func() *os.File {
		log, err := openLog(d)
		if err != nil {
			warn("the daemon will have no log: " + err.Error())
		}
		return log
	}
	return d, err
}

func openLog(d daemon.Daemon) (*os.File, error) {
	dir, err := stateDir()
	if err == nil {
		err = d.CheckOutsideMounts(dir)
	}
	if err != nil {
		return nil, err
	}
	return openMountLog()
}

func describeMounted(dir string, mounted daemon.Mounted) string {
	line := fmt.Sprintf("mounted on %s by process %d", dir, mounted.Worker)
	if mounted.Log != "" {
		line += ", logging to " + mounted.Log
	}
	return line
}

// serveHere returns when the mount has ended. dir is the order's, as the user has written it.
func serveHere(ctx context.Context, s *store.Store, dir string, order daemon.Order) error {
	limitMemory()
	return daemon.Foreground{
		Log:         startLog(),
		WhenMounted: func() { say("mounted on %s; Ctrl-C unmounts", dir) },
		WhenBusy: func() {
			warn(dir + " is busy: it is detached, and ends when its last file is closed, or at once on another Ctrl-C")
		},
	}.Serve(ctx, s.Dir(), order)
}
