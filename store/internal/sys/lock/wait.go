package lock

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// ErrBusy occurs when a brief wait for a lock was not enough.
var ErrBusy = errors.New("another process holds the lock")

const (
	// briefWait outlasts a usual commit.
	briefWait = 250 * time.Millisecond
	// A wait is silent for quietWait, and then looks who is in the way every noticeInterval.
	quietWait      = time.Second
	noticeInterval = 5 * time.Second
)

// Briefly is for a reader, whom no other process may hold up: it gives acquire
// a moment, and then fails with ErrBusy.
func Briefly[T any](acquire func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(context.Background(), briefWait)
	defer cancel()
	held, err := acquire(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		err = ErrBusy
	}
	return held, err
}

// waits counts those that are going on in this process.
var waits atomic.Int64

// IsWaiting reports whether any goroutine waits for a lock.
func IsWaiting() bool { return waits.Load() > 0 }

// wait calls try until it succeeds or ctx ends, and says for whom it waits.
// It polls, because a thread that waits in the kernel cannot be called back.
func wait(ctx context.Context, obstacles func() []region, try func() (bool, error)) error {
	waits.Add(1)
	defer waits.Add(-1)
	pause, nextNotice, said := time.Millisecond, time.Now().Add(quietWait), ""
	for {
		if done, err := try(); done || err != nil {
			return err
		}
		if time.Now().After(nextNotice) {
			if whom := describeHolders(obstacles()); whom != said {
				slog.Info("waiting for " + whom)
				said = whom
			}
			pause, nextNotice = 10*time.Millisecond, time.Now().Add(noticeInterval)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause/2 + rand.N(pause)):
		}
	}
}

// region is the slots [from, to) of a file. A flock covers them all.
type region struct {
	path          string
	from, to      int64
	onlyExclusive bool
}

func describeHolders(regions []region) string {
	holders := holdersOf(regions)
	if len(holders) == 0 {
		return "another process that uses the store"
	}
	return strings.Join(holders, " and ")
}

// Flock waits until ctx ends for an exclusive flock on a directory.
func Flock(ctx context.Context, path string) (unlock func(), err error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	unlock = func() {
		_ = unix.Flock(int(dir.Fd()), unix.LOCK_UN) // a child between fork and exec shares the file
		_ = dir.Close()
	}
	err = wait(ctx, func() []region { return []region{{path: path, to: 1}} }, func() (bool, error) {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
			return false, &fs.PathError{Op: "lock", Path: path, Err: err}
		}
		return err == nil, nil
	})
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}
