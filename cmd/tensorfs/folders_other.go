//go:build !linux

package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"tensorfs/store"
)

var errNeedsLinux = errors.New("adopted folders need Linux; `tensorfs add` and `tensorfs du` work here")

func (a *app) folderCommands() (commands []*cobra.Command) {
	for _, name := range []string{"adopt", "restore", "release", "status", "service"} {
		commands = append(commands, &cobra.Command{
			Use: name, Short: "Needs Linux", DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error {
				a.started = true
				return errNeedsLinux
			},
		})
	}
	return commands
}

func awaitFolderDaemon(string) {}

func commitRemovals(context.Context, *store.Store) error { return nil }

func (a *app) withStoreAround(body func(context.Context, *store.Store, []string) error) func(*cobra.Command, []string) error {
	return a.withStore(body)
}

func (*app) logFolder(context.Context, *store.Store, string) error { return errNeedsLinux }

func isInNoFolder(error) bool { return true }
