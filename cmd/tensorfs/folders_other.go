//go:build !linux

package main

import (
	"errors"

	"github.com/spf13/cobra"
)

func (a *app) folderCommands() (commands []*cobra.Command) {
	for _, name := range []string{"adopt", "release", "status", "service"} {
		commands = append(commands, &cobra.Command{
			Use: name, Short: "Needs Linux", DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error {
				a.started = true
				return errors.New("adopted folders need Linux; `tensorfs add` and `tensorfs du` work here")
			},
		})
	}
	return commands
}

func awaitFolderDaemon(string) {}
