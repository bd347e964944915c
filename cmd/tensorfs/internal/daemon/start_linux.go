package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
)

// linkFd is the descriptor on which a new keeper or worker asks for the files.
const linkFd = 3

var (
	commandSocketName = handover.Name{Key: handover.Key{Kind: handover.CommandSocket}}
	keeperSocketName  = handover.Name{Key: handover.Key{Kind: handover.KeeperSocket}}
)

// start returns a connection that was made before the daemon could find itself idle.
func (d Daemon) start(ctx context.Context, program string) (net.Conn, error) {
	connection, files, err := d.dialOrListen(ctx)
	defer closeAll(files)
	if err != nil || len(files) == 0 {
		return connection, err
	}
	ours, theirs, err := handover.NewLink()
	if err == nil {
		defer ours.Close()
		err = d.startKeeper(program, theirs)
	}
	if err == nil {
		err = giveFirst(ours, files)
	}
	if err != nil {
		_ = connection.Close()
		return nil, fmt.Errorf("cannot start the daemon: %w", err)
	}
	return connection, nil
}

// dialOrListen also returns the two listeners if it has had to make them.
func (d Daemon) dialOrListen(ctx context.Context) (connection net.Conn, files handover.Files, err error) {
	files = handover.Files{}
	err = d.withDir(func(dir int) error {
		for errors.Is(unix.Flock(dir, unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK) {
			if err := sleep(ctx, time.Millisecond); err != nil {
				return err
			}
		}
		if connection, err = d.dial(); !errors.Is(err, errNotRunning) {
			return err
		}
		if err := listen(files, keeperSocketName, d.path(keeperSocket), unix.SOCK_SEQPACKET); err != nil {
			return err
		}
		if err := listen(files, commandSocketName, d.path(commandSocket), unix.SOCK_STREAM); err != nil {
			return err
		}
		connection, err = d.dial()
		return err
	})
	return connection, files, err
}

func closeAll(files handover.Files) {
	for _, file := range files {
		_ = unix.Close(file)
	}
}

func listen(files handover.Files, name handover.Name, path string, kind int) error {
	socket, err := unix.Socket(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	files[name] = socket
	_ = os.Remove(path) // a killed keeper leaves one
	if err = unix.Bind(socket, &unix.SockaddrUnix{Name: path}); err == nil {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	if err != nil {
		return fmt.Errorf("cannot listen on %s: %w", path, err)
	}
	return nil
}

// startKeeper closes link, on which the keeper is to ask for its files.
func (d Daemon) startKeeper(program string, link handover.Link) error {
	keeper := d.command(program, KeeperCommand)
	// Each mount brings its own, and one mount's keys are not to be another's default.
	keeper.Env = slices.DeleteFunc(os.Environ(), isRemoteSetting)
	if d.OpenLog != nil {
		if log := d.OpenLog(); log != nil {
			defer log.Close()
			keeper.Stderr = log
		}
	}
	hideInheritedFiles()
	return startDetached(keeper, link)
}

// hideInheritedFiles keeps the daemon from holding a lock or a pipe of the script that has started it.
func hideInheritedFiles() {
	entries, _ := os.ReadDir("/proc/self/fd") // the daemon cannot start without /proc
	for _, entry := range entries {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}

func (d Daemon) command(program, name string) *exec.Cmd {
	return &exec.Cmd{Path: program, Args: []string{"tensorfs", "--store", d.store, name}, Dir: "/"}
}

func startDetached(command *exec.Cmd, link handover.Link) error {
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := startWith(command, link); err != nil {
		return err
	}
	go func() { _ = command.Wait() }() // a service lives long enough to gather zombies
	return nil
}

// startWith gives command link as linkFd, and closes it here.
func startWith(command *exec.Cmd, link handover.Link) error {
	file := os.NewFile(uintptr(link), "link")
	defer file.Close()
	command.ExtraFiles = []*os.File{file}
	return command.Start()
}

// patience is for a process that has only to start, or to pass on descriptors.
const patience = 20 * time.Second

func limitWaits(link handover.Link, limit time.Duration) {
	timeout := unix.NsecToTimeval(int64(limit))
	_ = unix.SetsockoptTimeval(int(link), unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout) // any socket takes these
	_ = unix.SetsockoptTimeval(int(link), unix.SOL_SOCKET, unix.SO_SNDTIMEO, &timeout)
}

func giveFirst(keeper handover.Link, files handover.Files) error {
	limitWaits(keeper, patience)
	first, err := keeper.Receive()
	if err != nil {
		return fmt.Errorf("its keeper has not answered (%w): see its log", err)
	}
	return give(keeper, first, files, func() {})
}

// give answers the first message of a new keeper with files. Unless it succeeds, that one ends without having used them.
func give(successor handover.Link, first handover.Message, files handover.Files, prepare func()) error {
	if first.Verb != handover.Ready || first.ID != handover.Format {
		return errors.Join(handover.ErrRefused, successor.Say(handover.Refuse, 0))
	}
	prepare()
	if err := successor.SendFiles(files); err != nil {
		return err
	}
	if _, err := successor.Receive(); err == nil {
		return nil
	}
	// From here on its word either has come, or fails to be sent.
	_ = unix.Shutdown(int(successor), unix.SHUT_RD)
	_, err := successor.TryReceive()
	return err
}

// take is the other side of give.
func take(predecessor handover.Link) (handover.Files, error) {
	defer predecessor.Close()
	files, err := predecessor.AskForFiles()
	if err != nil {
		return nil, err
	}
	return files, predecessor.Say(handover.Start, 0)
}
