//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"tensorfs/fusefs"
	"tensorfs/store"
	"tensorfs/store/folder"
)

const (
	workerCommand = "absorb-worker"
	// progressFd is the pipe on which the daemon counts the bytes of its first round, and which it then closes.
	progressFd = statusFd + 1
)

func (a *app) absorbWorker() *cobra.Command {
	return &cobra.Command{
		Use: workerCommand, Hidden: true, Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			a.started = true
			return folder.Work(command.Context())
		},
	}
}

// startFolder starts the daemon, and waits until it has absorbed what a new folder holds.
func (a *app) startFolder(ctx context.Context, dir string, whenMounted func()) error {
	reports, writeEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()
	started, err := spawnDaemon(dir, writeEnd)
	if err := errors.Join(err, writeEnd.Close()); err != nil {
		return err
	}
	if !a.json {
		say("%s", started)
	}
	whenMounted()
	defer context.AfterFunc(ctx, func() { _ = reports.SetReadDeadline(time.Now()) })()
	update, finish := progress("absorbing")
	for {
		var done, total int64
		if _, err := fmt.Fscanln(reports, &done, &total); err != nil {
			break
		} else if update != nil {
			update(done, total)
		}
	}
	if finish(); ctx.Err() != nil {
		warn("absorbing goes on in the background: `tensorfs status` shows how far it is")
		return errReported
	}
	if mounts, err := fusefs.Mounts(); err == nil && !slices.ContainsFunc(mounts, func(m fusefs.Mounted) bool { return m.Dir == dir && m.Folder && !m.Dead }) {
		return fmt.Errorf("the mount on %s has ended, and nothing is lost: run this again", dir)
	}
	return nil
}

// openProgressPipe returns nil unless the daemon's parent is to wait for a first round.
func openProgressPipe(isNew bool) io.WriteCloser {
	syscall.CloseOnExec(progressFd)
	_ = syscall.SetNonblock(progressFd, true) // so that a deadline holds
	pipe := os.NewFile(progressFd, "progress")
	if isNew {
		return lossyPipe{pipe}
	}
	_ = pipe.Close()
	return nil
}

// lossyPipe drops what a stopped reader has no room for.
type lossyPipe struct{ *os.File }

func (w lossyPipe) Write(p []byte) (int, error) {
	_ = w.SetWriteDeadline(time.Now().Add(time.Millisecond))
	return w.File.Write(p)
}

// serveFolder tells mounted how mounting went, and returns when the mount has
// ended. With firstRound, it starts by absorbing all that is there, settled or not.
func serveFolder(ctx context.Context, s *store.Store, dir string, options folder.Options, mounted func(error), firstRound io.WriteCloser) error {
	prepareToServe()
	f, server, err := mountFolder(ctx, s, dir, options)
	if mounted(err); err != nil {
		return err
	}
	running, stop := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() {
		if firstRound != nil {
			// Run meets any error again, and logs it.
			_ = f.Absorb(running, func(done, total int64) { fmt.Fprintln(firstRound, done, total) })
			_ = firstRound.Close()
		}
		f.Run(running)
	})
	err = serveUntilEnded(ctx, server, dir)
	stop()
	tasks.Wait()
	return err // the folder is left to close with the process, as a detached mount may still use it
}

func mountFolder(ctx context.Context, s *store.Store, dir string, options folder.Options) (*folder.Folder, *fusefs.Server, error) {
	options.Worker, options.Log = []string{"/proc/self/exe", workerCommand}, startLog("folder", dir)
	mounting := fusefs.Options{AllowOther: options.AllowOther, Log: options.Log}
	if err := fusefs.CheckFUSE(mounting); err != nil {
		return nil, nil, err
	}
	_, err := folder.Find(s, dir)
	wasKnown := err == nil
	f, err := folder.Adopt(ctx, s, dir, options)
	if err != nil {
		return nil, nil, err
	}
	server, err := fusefs.MountFolder(f, mounting)
	if err == nil {
		return f, server, os.Chdir("/") // so as not to keep another file system busy
	}
	f.Close()
	if status, statusErr := folder.StatusOf(ctx, s, dir); !wasKnown && statusErr == nil && status.Path == dir && status.Absorbed == 0 {
		_, _ = folder.Release(ctx, s, dir, folder.ReleaseOptions{}) // leaves it as it was found
	}
	return nil, nil, err
}

// awaitFolderDaemon waits while the daemon of an unmounted folder makes its last commit.
// It gives up soon, as a container may keep the mount alive.
func awaitFolderDaemon(dir string) {
	const patience, pause = 15 * time.Second, 5 * time.Millisecond
	claim, err := os.OpenFile(filepath.Join(dir, folder.Reserved), syscall.O_DIRECTORY, 0)
	if err != nil {
		return
	}
	defer claim.Close()
	for start := time.Now(); time.Since(start) < patience; time.Sleep(pause) {
		if syscall.Flock(int(claim.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != syscall.EWOULDBLOCK {
			return
		}
	}
}
