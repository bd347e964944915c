//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/cmd/tensorfs/internal/systemd"
	"tensorfs/store"
	"tensorfs/store/realpath"
)

func restartService(ctx context.Context, s *store.Store) error {
	program, err := programPath()
	if err != nil {
		return err
	}
	// Without a unit that we can use, there is still the daemon.
	u, err := findUnit(s)
	hasUnit := err == nil && u.isInstalled && u.manager.Answers(ctx)
	if hasUnit {
		if err := u.useThisProgram(); err != nil {
			return err
		}
		u.orderAfterDisks(s)
		if _, err := u.save(ctx); err != nil {
			return err
		}
		if program = u.Program; u.installed.IsLegacy() {
			u.lingerOrWarn(ctx)
		}
	}
	wasRunning, err := moveDaemon(ctx, s.Dir(), program)
	switch {
	case err != nil:
		return err
	case hasUnit:
		if err := u.manager.Control(ctx, "restart", u.Name); err != nil {
			return err
		}
		say("restarted %s, which now runs %s", u.Name, program)
	case wasRunning:
		say("restarted the daemon, which now runs %s", program)
	default:
		say("no daemon is running for the store %s", s.Dir())
	}
	return nil
}

// moveDaemon comes before the restart of a unit, which would move the daemon too but only log a failure.
func moveDaemon(ctx context.Context, storeDir, program string) (wasRunning bool, err error) {
	d, err := daemon.For(storeDir)
	if err != nil {
		return false, err
	}
	return d.Restart(ctx, program)
}

// restartAllServices follows an upgrade of the file at this program's path. It goes on after a failure.
func restartAllServices(ctx context.Context) error {
	program, err := programPath()
	if err != nil {
		return err
	}
	restarted, err := daemon.RestartAll(ctx, program)
	if restarted > 0 {
		say("restarted %s", count(restarted, "daemon"))
	}
	manager, noManager := systemd.Find()
	if noManager != nil {
		return err
	}
	names, listErr := manager.Names("tensorfs-*.service")
	for _, name := range names {
		if failure := restartUnitOf(ctx, manager, name, program); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
		}
	}
	return errors.Join(err, listErr)
}

// restartUnitOf leaves alone a unit that runs another program. An outdated unit replaces itself as it starts.
func restartUnitOf(ctx context.Context, manager systemd.Manager, name, program string) error {
	unit, err := manager.Read(name)
	if errors.Is(err, systemd.ErrForeign) {
		return nil
	} else if err != nil {
		return err
	}
	source, isCopy := sourceOfCopy(name, unit.Program)
	if realpath.Key(source) != realpath.Key(program) {
		return nil
	}
	if isCopy {
		if _, err := copyForRoot(name, program); err != nil {
			return err
		}
		if _, err := moveDaemon(ctx, unit.Store, unit.Program); err != nil {
			return err
		}
	}
	if !manager.Answers(ctx) {
		return nil
	}
	if err := manager.Control(ctx, "try-restart", name); err != nil {
		return err
	}
	say("%s now runs this release", name)
	return nil
}
