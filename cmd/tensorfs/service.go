//go:build linux

package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"tensorfs/store"
	"tensorfs/store/realpath"
)

func (a *app) service() *cobra.Command {
	command := &cobra.Command{
		Use:   "service",
		Short: "Bring mounts and adopted folders back after a crash or a reboot",
		Long: `Bring mounts and adopted folders back after a crash or a reboot.

The service covers one store: its adopted folders until they are released, and
your mounts with --daemon until they are ended with unmount.`,
		Example: "  tensorfs service install\n  tensorfs service restart",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	verb := func(name, short string, body func(context.Context, *store.Store) error) *cobra.Command {
		return &cobra.Command{
			Use: name, Short: short, Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
			RunE: a.withStore(func(ctx context.Context, s *store.Store, _ []string) error { return body(ctx, s) }),
		}
	}
	restart := verb("restart", "Move the daemon and the service to this binary, while jobs run", restartService)
	all := restart.Flags().Bool("all", false, "move those of every store that came from this binary's path")
	restartOne := restart.RunE
	restart.RunE = func(command *cobra.Command, args []string) error {
		if !*all {
			return restartOne(command, args)
		}
		a.started = true
		return restartAllServices(command.Context()) // it opens no store, as a package's script may have no HOME
	}
	command.AddCommand(
		verb("install", "Install and start a systemd unit: yours, or the system's for root", installService),
		verb("uninstall", "Stop and remove that unit, and leave the mounts as they are", uninstallService),
		restart,
		verb("run", "Be the service, in this process", func(ctx context.Context, s *store.Store) error {
			refreshUnit(ctx, s)
			return keepMounted(ctx, s)
		}),
		a.remountFolder(),
	)
	return command
}

// programPath prefers the path that we were run by: an upgrade may remove the file that a link leads to.
func programPath() (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	if called, err := exec.LookPath(os.Args[0]); err == nil && realpath.Key(called) == program {
		return filepath.Abs(called)
	}
	return program, nil
}
