package daemon

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"tensorfs/fusefs/mounttable"
	"tensorfs/store/handover"
	"tensorfs/store/realpath"
)

// The IDs of a Refuse that answers a Restart.
const (
	otherProgram = iota
	successorFailed
)

var errOtherProgram = errors.New("it runs another program")

// Restart moves keeper and worker to program while the mounts go on, and returns once the new worker has taken them up.
func (d Daemon) Restart(ctx context.Context, program string) (wasRunning bool, err error) {
	if err := d.checkProgram(program); err != nil {
		return false, err
	}
	if err := restart(ctx, d.path(keeperSocket), program, 0); errors.Is(err, errNotRunning) {
		return false, nil
	} else if err != nil {
		return true, fmt.Errorf("the daemon goes on as it was: %w", err)
	}
	return true, d.tell(ctx, ping)
}

// RestartAll is Restart for each daemon that this user can reach, and that was started from the path of program.
func RestartAll(ctx context.Context, program string) (restarted int, err error) {
	var failures []error
	for _, dirs := range []string{"/run/tensorfs", "/run/user/*/tensorfs", "/tmp/tensorfs-*"} {
		sockets, _ := filepath.Glob(filepath.Join(dirs, "*"+keeperSocket)) // the patterns are valid
		for _, socket := range sockets {
			switch err := restart(ctx, socket, program, programID(program)); {
			case err == nil:
				restarted++
			case !errors.Is(err, errNotRunning) && !errors.Is(err, errOtherProgram) && !errors.Is(err, unix.EACCES):
				failures = append(failures, fmt.Errorf("the daemon at %s goes on as it was: %w", socket, err))
			}
		}
	}
	return restarted, errors.Join(failures...)
}

func programID(path string) uint64 {
	sum := sha256.Sum256([]byte(realpath.Key(path)))
	return binary.LittleEndian.Uint64(sum[:]) | 1
}

// checkProgram refuses one that only a running worker could read.
func (d Daemon) checkProgram(program string) error {
	mounts, err := mounttable.List()
	for _, m := range mounts {
		if m.Store == d.store && strings.HasPrefix(realpath.Key(program), m.Mountpoint+"/") {
			return fmt.Errorf("%s lies in %s, which the daemon itself serves: install tensorfs elsewhere", program, m.Mountpoint)
		}
	}
	return err
}

func restart(ctx context.Context, socket, program string, onlyFrom uint64) error {
	file, err := os.Open(program)
	if err != nil {
		return err
	}
	defer file.Close()
	// A keeper that ends or is replaced just now leaves without a word.
	return repeat(ctx, func() error {
		keeper, err := dialKeeper(socket)
		if err != nil {
			return err
		}
		defer keeper.Close()
		err = keeper.Send(handover.Message{Verb: handover.Restart, Name: handover.Name{Key: handover.Key{ID: onlyFrom}}, File: int(file.Fd())})
		var answer handover.Message
		if err == nil {
			answer, err = keeper.Receive()
		}
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
			return errWorkerGone
		case errors.Is(err, unix.EAGAIN):
			return errors.New("its keeper does not answer: if that is stopped, continue it with `kill -CONT`")
		case err != nil || answer.Verb == handover.Start:
			return err
		case answer.ID == otherProgram:
			return errOtherProgram
		}
		return fmt.Errorf("%s has not taken over: see the daemon's log", program)
	})
}

func dialKeeper(path string) (handover.Link, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	link := handover.Link(socket)
	limitWaits(link, 2*patience)
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Connect(socket, &unix.SockaddrUnix{Name: path})
	}
	if err != nil {
		link.Close()
	}
	if isNotListening(err) {
		return 0, errNotRunning
	}
	return link, err
}

// takeOver is Restart with a keeper that is this process's child.
func (d Daemon) takeOver(ctx context.Context, program string) error {
	if err := d.checkProgram(program); err != nil {
		return err
	}
	link, err := dialKeeper(d.path(keeperSocket))
	if err != nil {
		return unlessNotRunning(err)
	}
	theirs, err := unix.FcntlInt(uintptr(link), unix.F_DUPFD_CLOEXEC, 0)
	defer link.Close()
	if err != nil {
		return err
	}
	if err := d.startKeeper(program, handover.Link(theirs)); err != nil {
		return err
	}
	// The old keeper hangs up when it has handed over, or given up.
	for hangUp := []unix.PollFd{{Fd: int32(link), Events: unix.POLLRDHUP}}; hangUp[0].Revents == 0 && ctx.Err() == nil; {
		_, _ = unix.Poll(hangUp, 100)
	}
	return ctx.Err()
}
