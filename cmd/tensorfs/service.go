//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"tensorfs/cmd/tensorfs/internal/systemd"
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
		Example: "  tensorfs service install",
		Args:    cobra.NoArgs,
		RunE:    func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	verb := func(name, short string, body func(context.Context, *store.Store) error) *cobra.Command {
		return &cobra.Command{
			Use: name, Short: short, Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
			RunE: a.withStore(func(ctx context.Context, s *store.Store, _ []string) error { return body(ctx, s) }),
		}
	}
	command.AddCommand(
		verb("install", "Install and start a systemd unit: yours, or the system's for root", installAndList),
		verb("uninstall", "Stop and remove that unit, and leave the mounts as they are", uninstallService),
		verb("run", "Be the service, in this process", keepMounted),
		a.remountFolder(),
	)
	return command
}

func installAndList(ctx context.Context, s *store.Store) error {
	installed, err := installService(ctx, s)
	if err != nil {
		return err
	}
	say("installed and started %s", installed.path)
	mounts, err := wantedMounts(s)
	for _, m := range mounts {
		say("  it brings back %s", m.dir)
	}
	installed.warnAboutLogout()
	return err
}

// ensureService sees to it that an adopted folder is mounted again. It returns the
// function that tells the user what was done, or what is left to do.
func ensureService(ctx context.Context, s *store.Store, dir string, declined bool) (tell func()) {
	withoutService := fmt.Sprintf("without the service, a crash or a reboot leaves its absorbed files as dangling links until you run `%s`",
		shellLine([]string{"tensorfs", "adopt", dir}))
	if declined {
		return func() { warn(withoutService) }
	}
	installed, err := installService(ctx, s)
	return func() {
		if err != nil {
			warn(err.Error())
			warn(withoutService)
		} else if installed.changed {
			warn("installed " + installed.path + ", which mounts it again after a crash or a reboot")
			installed.warnAboutLogout()
		}
	}
}

type installation struct {
	path            string
	changed, atBoot bool
}

func (i installation) warnAboutLogout() {
	if !i.atBoot {
		warn("the service runs while you are logged in; `loginctl enable-linger` has it run from boot to shutdown")
	}
}

func installService(ctx context.Context, s *store.Store) (installation, error) {
	manager, err := systemd.Find()
	if err != nil {
		return installation{}, err
	}
	program, err := programPath()
	if err != nil {
		return installation{}, err
	}
	state, err := stateDir()
	if err != nil {
		return installation{}, err
	}
	unit := systemd.Unit{
		Name:        unitName(s),
		Command:     []string{program, "--store", realpath.Key(s.Dir()), "service", "run"},
		Environment: []string{"XDG_STATE_HOME=" + filepath.Dir(state)},
	}
	changed, err := manager.Install(ctx, unit)
	if errors.Is(err, systemd.ErrAbsent) {
		err = fmt.Errorf("%w: have `%s` run at every start, as by @reboot in a crontab or a container's entry point", err, shellLine(unit.Command))
	} else if err != nil {
		err = fmt.Errorf("the service could not be installed: %w", err)
	}
	return installation{manager.Path(unit.Name), changed, manager.StartsAtBoot()}, err
}

func uninstallService(ctx context.Context, s *store.Store) error {
	manager, err := systemd.Find()
	if err != nil {
		return err
	}
	path := manager.Path(unitName(s))
	found, err := manager.Uninstall(ctx, unitName(s))
	switch {
	case errors.Is(err, systemd.ErrAbsent):
		return fmt.Errorf("%w: log in as this user and run this again, or remove %s", err, path)
	case err != nil:
		return err
	case found:
		say("removed %s; the mounts go on, but nothing brings them back", path)
	default:
		say("no service is installed for the store %s", s.Dir())
	}
	return nil
}

// unitName gives each store a service of its own.
func unitName(s *store.Store) string {
	return "tensorfs-" + nameFor(realpath.Key(s.Dir()))[:8] + ".service"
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
