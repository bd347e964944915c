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
	"slices"
	"strings"
	"sync"
	"time"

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
	if err := d.CheckOutsideMounts(program); err != nil {
		return false, err
	}
	return d.restart(ctx, program, 0)
}

func (d Daemon) restart(ctx context.Context, program string, onlyFrom uint64) (wasRunning bool, err error) {
	err = askToRestart(ctx, d.path(keeperSocket), program, onlyFrom)
	if errors.Is(err, errNotRunning) || errors.Is(err, errOtherProgram) {
		return false, nil
	} else if err != nil {
		return true, fmt.Errorf("the daemon goes on as it was: %w", err)
	}
	hadMounts := d.hasMounts()
	if err = d.tell(ctx, ping); errors.Is(err, errNotRunning) && (!hadMounts || !d.hasMounts()) {
		return true, nil // it had nothing left to do
	}
	return true, err
}

func (d Daemon) hasMounts() bool {
	mounts, _ := mounttable.List() // the daemon could not have made any
	return slices.ContainsFunc(mounts, func(m mounttable.Mount) bool {
		return m.Owner == d.user && in(d.dir, d.user, m.Store).name == d.name
	})
}

// RestartAll is Restart for each daemon that this user can reach, and that was started from the path of program.
// No user's daemon can hold up the others, or keep it for long.
func RestartAll(ctx context.Context, program string) (restarted int, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*patience)
	defer cancel()
	var mu sync.Mutex
	var users sync.WaitGroup
	for _, daemons := range findAll() {
		users.Go(func() {
			for _, d := range daemons {
				wasRunning, failure := d.restart(ctx, program, programID(program))
				mu.Lock()
				if failure != nil {
					err = errors.Join(err, fmt.Errorf("a daemon of user %d: %w", d.user, failure))
				} else if wasRunning {
					restarted++
				}
				mu.Unlock()
				if ctx.Err() != nil {
					return
				}
			}
		})
	}
	users.Wait()
	return restarted, err
}

// findAll returns, by user, the daemons that have sockets.
func findAll() map[int][]Daemon {
	daemons := map[int][]Daemon{}
	for _, pattern := range []string{"/run/tensorfs", "/run/user/*/tensorfs", "/tmp/tensorfs-*"} {
		sockets, _ := filepath.Glob(filepath.Join(pattern, "*"+keeperSocket)) // the patterns are valid
		for _, socket := range sockets {
			var stat unix.Stat_t
			if unix.Lstat(socket, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFSOCK {
				continue
			}
			d := Daemon{user: int(stat.Uid), dir: filepath.Dir(socket), name: strings.TrimSuffix(filepath.Base(socket), keeperSocket)}
			if slices.Contains(runtimeDirs(d.user), d.dir) && d.withDir(func(int) error { return nil }) == nil {
				daemons[d.user] = append(daemons[d.user], d)
			}
		}
	}
	return daemons
}

func programID(path string) uint64 {
	sum := sha256.Sum256([]byte(realpath.Key(path)))
	return binary.LittleEndian.Uint64(sum[:]) | 1
}

// CheckOutsideMounts refuses, as the daemon's program or log, a file that it could reach only through a running worker.
func (d Daemon) CheckOutsideMounts(path string) error {
	return d.checkOutsideMounts(realpath.Key(path))
}

// checkOutsideMounts takes a real path, and asks no mount.
func (d Daemon) checkOutsideMounts(path string) error {
	mounts, err := mounttable.List()
	for _, m := range mounts {
		if m.Store == d.store && strings.HasPrefix(path, m.Mountpoint+"/") {
			return fmt.Errorf("%s lies in %s, which the daemon itself serves: put it elsewhere", path, m.Mountpoint)
		}
	}
	return err
}

func askToRestart(ctx context.Context, socket, program string, onlyFrom uint64) error {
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
			err = await(ctx, keeper, unix.POLLIN)
		}
		if err == nil {
			answer, err = keeper.Receive()
		}
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
			return errWorkerGone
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
	limitWaits(link, time.Second)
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

// await waits for an event on the link to a keeper.
func await(ctx context.Context, keeper handover.Link, event int16) error {
	events := []unix.PollFd{{Fd: int32(keeper), Events: event}}
	for start := time.Now(); events[0].Revents == 0 && ctx.Err() == nil; {
		if time.Since(start) > patience+patience/2 {
			return errors.New("its keeper does not answer: if that is stopped, continue it with `kill -CONT`")
		}
		_, _ = unix.Poll(events, 100)
	}
	return ctx.Err()
}

// takeOver is Restart with a keeper that is this process's child. It does not learn whether that has worked.
func (d Daemon) takeOver(ctx context.Context, program string) error {
	link, err := dialKeeper(d.path(keeperSocket))
	if err != nil {
		return err
	}
	defer link.Close()
	if err := d.CheckOutsideMounts(program); err != nil {
		return err
	}
	limitWaits(link, 0)
	theirs, err := unix.FcntlInt(uintptr(link), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := d.startKeeper(program, handover.Link(theirs)); err != nil {
		return err
	}
	return await(ctx, link, unix.POLLRDHUP) // the old keeper hangs up when it has handed over, or given up
}
