package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const (
	// daemonVariable marks the copy of this program that serves in the background.
	daemonVariable = "_TENSORFS_DAEMON"
	// statusFd is the pipe on which that copy says mountedStatus, or why not.
	statusFd      = 3
	mountedStatus = "mounted"
)

func isDaemon() bool {
	if os.Getenv(daemonVariable) == "" {
		return false
	}
	syscall.CloseOnExec(statusFd)
	return true
}

func reportToParent(err error) {
	status := os.NewFile(statusFd, "status")
	defer status.Close()
	fmt.Fprint(status, cmp.Or(err, errors.New(mountedStatus)))
}

// reportToTerminal takes the place of reportToParent for a mount in the foreground.
func reportToTerminal(dir string) func(error) {
	return func(err error) {
		if err == nil {
			say("mounted on %s; Ctrl-C unmounts", dir)
		}
	}
}

func startDaemon(dir string) error {
	started, err := spawnDaemon(dir)
	if err == nil {
		say("%s", started)
	}
	return err
}

// spawnDaemon runs this command line again in a session of its own, and returns a
// line that says so. The daemon gets files as the descriptors after statusFd.
func spawnDaemon(dir string, files ...*os.File) (string, error) {
	program, err := os.Executable()
	if err != nil {
		return "", err
	}
	statusIn, statusOut, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer statusIn.Close()
	daemon := exec.Command(program, os.Args[1:]...)
	daemon.Env, daemon.ExtraFiles = append(os.Environ(), daemonVariable+"=1"), append([]*os.File{statusOut}, files...)
	daemon.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	logging := ""
	if log, err := openLog(); err != nil {
		warn("the mount will have no log: " + err.Error())
	} else {
		defer log.Close()
		daemon.Stderr, logging = log, ", logging to "+log.Name()
	}
	if err := errors.Join(daemon.Start(), statusOut.Close()); err != nil {
		return "", err
	}
	status, err := io.ReadAll(statusIn)
	if len(status) == 0 {
		if err == nil {
			err = daemon.Wait()
		}
		return "", fmt.Errorf("the mount's process ended at once (%w)%s", err, logging)
	} else if string(status) != mountedStatus {
		return "", errors.New(string(status))
	}
	return fmt.Sprintf("mounted on %s by process %d%s", dir, daemon.Process.Pid, logging), nil
}

func openLog() (*os.File, error) {
	dir, err := stateDir()
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return nil, err
	}
	return os.OpenFile(filepath.Join(dir, "mount.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
