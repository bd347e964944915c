//go:build !linux

package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"tensorfs/fusefs"
	"tensorfs/store"
)

var errNeedsLinux = errors.New("adopted folders need Linux; `tensorfs add` and `tensorfs du` work here")

func (a *app) folderCommands() (commands []*cobra.Command) {
	for _, name := range []string{"adopt", "restore", "release", "status", "service"} {
		commands = append(commands, a.needsLinux(name, errNeedsLinux))
	}
	return commands
}

func (a *app) mount() *cobra.Command {
	return a.needsLinux("mount", fusefs.CheckFUSE(fusefs.Options{}))
}

func (a *app) unmount() *cobra.Command {
	return a.needsLinux("unmount", fusefs.CheckFUSE(fusefs.Options{}))
}

func (a *app) needsLinux(name string, cause error) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: "Needs Linux", DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			a.started = true
			return cause
		},
	}
}

func commitRemovals(context.Context, *store.Store) error { return nil }

func (a *app) withStoreAround(body func(context.Context, *store.Store, []string) error) func(*cobra.Command, []string) error {
	return a.withStore(body)
}

func (*app) logFolder(context.Context, *store.Store, string) error { return errNeedsLinux }

func isInNoFolder(error) bool { return true }
