//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/cmd/tensorfs/internal/systemd"
	"tensorfs/store"
)

const (
	// serviceStartLimit is the time that systemd has to start the service's process.
	serviceStartLimit = 20 * time.Second
	lingeringNotice   = "turned lingering on, so that your services run from boot and after you log out"
)

// ensureService sees to it that the store's folders, and dirs once they are adopted, are mounted again.
// It returns once the service runs, and tell says what was changed for that. tell is never nil.
func ensureService(ctx context.Context, s *store.Store, dirs ...string) (tell func(), err error) {
	silent := func() {}
	u, err := findUnit(s)
	if (u == nil || !u.isInstalled) && serviceRuns(s.Dir()) {
		return silent, nil // something else runs it, as a container's entry point does
	}
	if errors.Is(err, systemd.ErrForeign) {
		return silent, fmt.Errorf("%w: `tensorfs service install` replaces it", err)
	} else if err != nil {
		return silent, err
	}
	turnedOn, err := u.linger(ctx)
	if err == nil {
		u.orderAfterDisks(s, dirs...)
		err = u.start(ctx)
	}
	if errors.Is(err, systemd.ErrAbsent) && serviceRuns(s.Dir()) {
		return silent, nil
	} else if err != nil {
		if turnedOn {
			err = errors.Join(err, u.manager.StopLingering(context.WithoutCancel(ctx)))
		}
		return silent, u.explain(err)
	}
	return func() {
		if !u.isInstalled {
			warn("installed " + u.path() + ", which mounts it again after a crash or a reboot")
		}
		if turnedOn {
			warn(lingeringNotice)
		}
	}, nil
}

// installService takes the program and the state directory from this process.
// It does without lingering if need be, as the user has asked for the unit.
func installService(ctx context.Context, s *store.Store) error {
	u, err := findUnit(s)
	if err != nil && !errors.Is(err, systemd.ErrForeign) {
		return err
	}
	if u.lingerOrWarn(ctx); !u.manager.Answers(ctx) {
		return u.explain(systemd.ErrAbsent)
	}
	u.Program, u.StateHome, u.After = "", "", nil
	u.orderAfterDisks(s)
	if err := u.start(ctx); err != nil {
		return u.explain(err)
	}
	say("installed and started %s", u.path())
	mounts, err := wantedMounts(s)
	for _, m := range mounts {
		say("  it brings back %s", m.Dir)
	}
	return err
}

func uninstallService(ctx context.Context, s *store.Store) error {
	u, err := findUnit(s)
	switch {
	case err != nil && !errors.Is(err, systemd.ErrForeign):
		return err
	case !u.isInstalled:
		say("no service is installed for the store %s", s.Dir())
		return nil
	case !u.manager.Answers(ctx):
		return fmt.Errorf("%w: log in as this user and run this again, or remove %s", systemd.ErrAbsent, u.path())
	}
	if err := u.remove(ctx); err != nil {
		return err
	}
	say("removed %s; the mounts go on, but nothing brings them back", u.path())
	return nil
}

// start saves, enables and starts the unit. If that fails, a new unit is removed again.
func (u *storeUnit) start(ctx context.Context) (err error) {
	if !u.manager.Answers(ctx) {
		return systemd.ErrAbsent
	}
	defer func() {
		if err != nil && !u.isInstalled {
			_ = u.remove(context.WithoutCancel(ctx)) // it complains of the parts that were never made
		}
	}()
	needsRestart, err := u.save(ctx)
	if err != nil {
		return err
	}
	if err := u.manager.Control(ctx, "enable", "--no-reload", u.Name); err != nil {
		return err
	}
	verb := "start"
	if needsRestart {
		verb = "restart"
	}
	// The service is ready only once all is mounted, which another folder's absent disk would hold up.
	if err := u.manager.Control(ctx, verb, "--no-block", u.Name); err != nil {
		return err
	}
	for end := time.Now().Add(serviceStartLimit); !serviceRuns(u.Store); time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if time.Now().After(end) {
			return fmt.Errorf("systemd did not get %s to run: `%s` says why", u.Program, u.manager.LogCommand(u.Name))
		}
	}
	return nil
}

// serviceRuns looks for the daemon anew each time, as a user's runtime directory comes with lingering.
func serviceRuns(storeDir string) bool {
	d, err := daemon.For(storeDir)
	return err == nil && d.HasService()
}

func (u *storeUnit) linger(ctx context.Context) (turnedOn bool, err error) {
	if turnedOn, err = u.manager.Linger(ctx); err != nil && !errors.Is(err, systemd.ErrAbsent) {
		err = fmt.Errorf("the service runs only while you are logged in, until root runs `loginctl enable-linger %d`: %w", os.Geteuid(), err)
	}
	return turnedOn, err
}

func (u *storeUnit) lingerOrWarn(ctx context.Context) {
	if turnedOn, err := u.linger(ctx); turnedOn {
		warn(lingeringNotice)
	} else if err != nil && !errors.Is(err, systemd.ErrAbsent) {
		warn(err.Error())
	}
}

// explain adds what to do without systemd.
func (u *storeUnit) explain(err error) error {
	if !errors.Is(err, systemd.ErrAbsent) {
		return err
	}
	program, pathErr := programPath()
	if pathErr != nil {
		program = "tensorfs"
	}
	return fmt.Errorf("%w: have `%s` run now and at every start, as by @reboot in a crontab or a container's entry point",
		err, shellLine([]string{program, "--store", u.Store, "service", "run"}))
}
