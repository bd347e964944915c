package daemon

import (
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"tensorfs/fusefs"
	"tensorfs/store"
)

var (
	errWorkerGone = errors.New("the daemon's worker keeps ending: see its log")
	errNotRunning = errors.New("the daemon is not running")
)

// Mount starts the daemon if need be, and returns once the mount answers.
func (d Daemon) Mount(ctx context.Context, order Order) (mounted Mounted, err error) {
	program, err := os.Executable()
	if err != nil {
		return mounted, err
	}
	order.Token = rand.Text()
	removeMade := func() {}
	err = repeat(ctx, func() error {
		if err := ClearDead(order.Dir); err != nil {
			return err
		}
		if _, err := os.Lstat(order.Dir); !order.IsFolder && errors.Is(err, fs.ErrNotExist) {
			if removeMade, err = makeDir(order.Dir); err != nil {
				return err
			}
		}
		return d.ask(ctx, program, request{mountDir, order}, func(r reply) bool {
			mounted = r.Mounted
			return false
		})
	})
	if err != nil {
		removeMade()
		return mounted, err
	}
	d.removeMark(order.Dir)
	return mounted, nil
}

// ClearDead frees dir of a mount whose keeper has died.
func ClearDead(dir string) error {
	err := syscall.Statfs(dir, new(syscall.Statfs_t))
	if !errors.Is(err, syscall.ENOTCONN) && !errors.Is(err, syscall.ECONNABORTED) {
		return nil
	}
	if err := fusefs.Unmount(dir); !errors.Is(err, fusefs.ErrNotMounted) {
		return err
	}
	return nil
}

// makeDir runs in the client, which has the user's umask.
func makeDir(dir string) (undo func(), err error) {
	var missing []string
	for ; ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	undo = func() {
		for _, dir := range missing {
			_ = syscall.Rmdir(dir) // one that is in use by now stays
		}
	}
	if len(missing) == 0 {
		return undo, nil
	}
	return undo, os.MkdirAll(missing[0], 0o777)
}

// AwaitFirstRound returns once that of the folder at dir is over, or its mount has ended. report may be nil.
func (d Daemon) AwaitFirstRound(ctx context.Context, dir string, report store.Progress) error {
	for {
		err := d.ask(ctx, "", request{awaitFirstRound, Order{Dir: dir}}, func(r reply) bool {
			if report != nil && r.Total > 0 {
				report(r.Done, r.Total)
			}
			return !r.IsOver
		})
		if !errors.Is(err, errWorkerGone) {
			return unlessNotRunning(err)
		}
	}
}

// EndMounts ends all of the daemon's mounts, and detaches those that are busy.
func (d Daemon) EndMounts(ctx context.Context) error { return unlessNotRunning(d.tell(ctx, endMounts)) }

// tell waits for the one answer of a worker.
func (d Daemon) tell(ctx context.Context, verb verb) error {
	return repeat(ctx, func() error {
		return d.ask(ctx, "", request{Verb: verb}, func(reply) bool { return false })
	})
}

func unlessNotRunning(err error) error {
	if errors.Is(err, errNotRunning) {
		return nil
	}
	return err
}

// repeat turns to the next worker, but not for ever: the request may be what ends them.
func repeat(ctx context.Context, try func() error) error {
	const most = 12
	err := try()
	for tries := 1; tries < most && errors.Is(err, errWorkerGone); tries++ {
		if err = sleep(ctx, time.Duration(tries)*10*time.Millisecond); err == nil {
			err = try()
		}
	}
	return err
}

// ask hands the worker's replies to use, for as long as that wants more. With a program, it starts the daemon if need be.
func (d Daemon) ask(ctx context.Context, program string, r request, use func(reply) (wantsMore bool)) error {
	connection, err := d.dial()
	if errors.Is(err, errNotRunning) && program != "" {
		connection, err = d.start(ctx, program)
	}
	if err != nil {
		return err
	}
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	err = gob.NewEncoder(connection).Encode(r)
	for replies := gob.NewDecoder(connection); err == nil; {
		var answer reply
		switch err = replies.Decode(&answer); {
		case err != nil:
		case answer.Error != "":
			return errors.New(answer.Error)
		case !use(answer):
			return nil
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errWorkerGone
}

func (d Daemon) dial() (net.Conn, error) {
	connection, err := net.Dial("unix", d.path(commandSocket))
	if isNotListening(err) {
		return nil, errNotRunning
	} else if err != nil {
		return nil, fmt.Errorf("cannot reach the daemon: %w", err)
	}
	return connection, nil
}

func isNotListening(err error) bool {
	return errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ECONNREFUSED)
}
