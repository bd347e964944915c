//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"tensorfs/cmd/tensorfs/internal/systemd"
	"tensorfs/store"
	"tensorfs/store/realpath"
)

// storeUnit is a store's unit: what it should be, and what is installed.
type storeUnit struct {
	systemd.Unit
	manager     systemd.Manager
	installed   systemd.Installed
	isInstalled bool
}

// findUnit keeps the program and the state directory of an installed unit, and asks systemd nothing.
// The result is also of use with systemd.ErrForeign.
func findUnit(s *store.Store) (*storeUnit, error) {
	manager, err := systemd.Find()
	if err != nil {
		return nil, err
	}
	dir := realpath.Key(s.Dir())
	name := "tensorfs-" + nameFor(dir)[:8] + ".service"
	installed, err := manager.Read(name)
	u := &storeUnit{installed.Unit, manager, installed, !errors.Is(err, fs.ErrNotExist)}
	u.Name, u.Store = name, dir
	if !u.isInstalled {
		return u, nil
	}
	return u, err
}

func (u *storeUnit) path() string { return u.manager.Path(u.Name) }

// orderAfterDisks has the unit wait for the disks of the store, of all that it mounts, and of dirs.
func (u *storeUnit) orderAfterDisks(s *store.Store, dirs ...string) {
	paths := []string{u.Store}
	for _, dir := range dirs {
		paths = append(paths, realpath.Key(dir))
	}
	mounts, err := wantedMounts(s)
	for _, m := range mounts {
		paths = append(paths, m.Dir)
	}
	wanted := systemd.MountUnits(paths...)
	if err != nil { // the service reports it, and the list may be short
		wanted = slices.Compact(slices.Sorted(slices.Values(append(wanted, u.After...))))
	}
	// A name too many does no harm, and may be that of a folder which is being adopted.
	if slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(u.After, name) }) {
		u.After = wanted
	}
}

// useThisProgram has the unit run this binary, or for root a copy of it.
func (u *storeUnit) useThisProgram() (err error) {
	if u.Program, err = programPath(); err == nil && u.manager.IsSystem() {
		u.Program, err = copyForRoot(u.Name, u.Program)
	}
	return err
}

// complete fills in what a new unit lacks, and what an installed one cannot keep.
func (u *storeUnit) complete() error {
	if u.StateHome == "" {
		state, err := stateDir()
		if err != nil {
			return err
		}
		u.StateHome = filepath.Dir(state)
	}
	if u.manager.IsSystem() {
		var err error
		if u.StateHome, err = stateHomeForRoot(u.StateHome); err != nil {
			return err
		}
	}
	if !utf8.ValidString(u.StateHome) {
		return fmt.Errorf("systemd takes only UTF-8 in a variable: set XDG_STATE_HOME to another directory than %s", u.StateHome)
	}
	if _, err := os.Stat(u.Program); err != nil || u.installed.IsLegacy() {
		return u.useThisProgram()
	}
	return nil
}

func (u *storeUnit) isCurrent() bool { return u.manager.IsCurrent(u.installed, u.Unit) }

// save writes the unit if it has changed, and reports whether that takes a restart. A new order does not.
func (u *storeUnit) save(ctx context.Context) (needsRestart bool, err error) {
	if err := u.complete(); err != nil || u.isCurrent() {
		return false, err
	}
	asOrdered := u.Unit
	asOrdered.After = u.installed.After
	return !u.manager.IsCurrent(u.installed, asOrdered), u.manager.Write(ctx, u.Unit)
}

func (u *storeUnit) remove(ctx context.Context) error {
	err := u.manager.Remove(ctx, u.Name)
	if u.manager.IsSystem() {
		err = errors.Join(err, removeCopyForRoot(u.Name))
	}
	return err
}

// refreshUnit replaces the store's unit if it has one that is outdated. One that is stopped or disabled stays so.
func refreshUnit(ctx context.Context, s *store.Store) {
	u, err := findUnit(s)
	if err != nil || !u.isInstalled {
		return
	}
	if u.orderAfterDisks(s); u.isCurrent() || !u.manager.Answers(ctx) {
		return
	}
	needsRestart, err := u.save(ctx)
	if err == nil && u.installed.IsLegacy() {
		warn("replaced " + u.path() + ", which an earlier release wrote")
		u.lingerOrWarn(ctx)
	}
	if err == nil && needsRestart {
		// This process may be the service itself, and so must not wait. The restart also ends ctx.
		err = u.manager.Control(context.WithoutCancel(ctx), "try-restart", "--no-block", u.Name)
	}
	if err != nil {
		warn(u.path() + " is outdated, and could not be replaced: " + err.Error())
	}
}
