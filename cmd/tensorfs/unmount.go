//go:build linux

package main

import (
	"errors"

	"github.com/spf13/cobra"

	"tensorfs/cmd/tensorfs/internal/daemon"
	"tensorfs/fusefs"
	"tensorfs/fusefs/mounttable"
	"tensorfs/store/realpath"
)

func (a *app) unmount() *cobra.Command {
	return &cobra.Command{
		Use:               "unmount DIR",
		Aliases:           []string{"umount"},
		Short:             "End a mount, or clear one whose process has died",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(pathArg),
		RunE: func(command *cobra.Command, args []string) error {
			a.started = true
			if err := awaitMount(command.Context(), args[0]); err != nil {
				return err
			}
			err := unmountForGood(args[0])
			if errors.Is(err, fusefs.ErrNotMounted) && forgetMount(args[0]) {
				warn("the service will no longer try to mount " + args[0])
			}
			if err != nil {
				return err
			}
			forgetMount(args[0])
			daemon.AwaitUploads(args[0])
			daemon.AwaitFolder(args[0])
			return nil
		},
	}
}

// unmountForGood tells the service, which mounts again after any other end.
func unmountForGood(dir string) error {
	mounts, err := mounttable.List()
	if err != nil {
		return err
	}
	undo := func() {}
	for _, m := range mounts {
		if m.Mountpoint == realpath.Key(dir) {
			undo = daemon.LeaveUnmounted(m.Owner, m.Store, m.Mountpoint)
		}
	}
	if err = fusefs.Unmount(dir); err != nil {
		undo()
	}
	return err
}
