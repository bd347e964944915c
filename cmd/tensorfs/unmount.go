package main

import (
	"errors"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"tensorfs/fusefs"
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
			err := fusefs.Unmount(args[0])
			if errors.Is(err, fusefs.ErrNotMounted) && forgetMount(args[0]) {
				warn("the service will no longer try to mount " + args[0])
			}
			if err != nil {
				return err
			}
			forgetMount(args[0])
			lockDir(args[0], syscall.LOCK_SH)()
			awaitFolderDaemon(args[0])
			return nil
		},
	}
}

// delayUnmount makes the unmount command wait until unlock is called, by
// locking the directory that the mount is about to cover.
func delayUnmount(dir string) (unlock func()) {
	if err := syscall.Statfs(dir, new(syscall.Statfs_t)); errors.Is(err, syscall.ENOTCONN) {
		_ = fusefs.Unmount(dir) // mounting reports any trouble
	}
	_ = os.MkdirAll(dir, 0o777)
	return lockDir(dir, syscall.LOCK_EX|syscall.LOCK_NB)
}

// lockDir does without the lock if it cannot have it, which costs only the wait.
func lockDir(dir string, how int) (unlock func()) {
	file, err := os.Open(dir)
	if err != nil {
		return func() {}
	}
	_ = syscall.Flock(int(file.Fd()), how)
	return func() { _ = file.Close() }
}
