package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Service is the right to be a store's.
type Service struct {
	daemon Daemon
	lock   *os.File
}

// BecomeService waits until no other process is the store's service.
func (d Daemon) BecomeService(ctx context.Context, whenWaiting func()) (*Service, error) {
	for tries := 0; ; tries++ {
		file, err := os.OpenFile(d.path(serviceLock), os.O_RDWR|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		s := &Service{d, file}
		err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil && !s.IsLost() {
			_ = unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) // keeps systemd-tmpfiles from it
			s.removeMarks()
			return s, nil
		}
		if _ = file.Close(); err != nil && !errors.Is(err, unix.EAGAIN) {
			return nil, err
		}
		if tries == 0 {
			whenWaiting()
		}
		if err := sleep(ctx, 200*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// IsLost reports whether the lock has been removed, as with its directory at a logout.
func (s *Service) IsLost() bool {
	ours, _ := s.lock.Stat()
	there, _ := os.Lstat(s.lock.Name())
	return !os.SameFile(ours, there)
}

// Close lets another process be the service.
func (s *Service) Close() {
	if !s.IsLost() {
		s.removeMarks()
		_ = os.Remove(s.lock.Name()) // or the next one takes it
	}
	_ = s.lock.Close()
}

func (s *Service) removeMarks() {
	marks, _ := filepath.Glob(s.daemon.path(unmountedMark) + "*") // the pattern is valid
	for _, mark := range marks {
		_ = os.Remove(mark) // or that mount stays unmounted, as it was asked to
	}
}

// HasService reports whether some process has become the store's service.
func (d Daemon) HasService() (has bool) {
	_ = d.withDir(func(dir int) error {
		file, err := unix.Openat(dir, d.name+serviceLock, unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(file)
		lock := unix.Flock_t{Type: unix.F_WRLCK}
		has = unix.FcntlFlock(uintptr(file), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
		return nil
	})
	return has
}

// LeaveUnmounted keeps a user's running service from mounting dir, until it starts anew or the daemon is asked to mount dir.
func LeaveUnmounted(user int, store, dir string) (undo func()) {
	for _, runtimeDir := range runtimeDirs(user) {
		d := in(runtimeDir, user, store)
		if !d.HasService() || d.IsLeftUnmounted(dir) {
			continue
		}
		// If this fails the service mounts again, which loses nothing.
		_ = d.withDir(func(fd int) error { return unix.Mknodat(fd, d.markFor(dir), unix.S_IFREG|0o600, 0) })
		return func() { d.removeMark(dir) }
	}
	return func() {}
}

// IsLeftUnmounted reports whether LeaveUnmounted holds for dir.
func (d Daemon) IsLeftUnmounted(dir string) bool {
	_, err := os.Lstat(filepath.Join(d.dir, d.markFor(dir)))
	return err == nil
}

func (d Daemon) markFor(dir string) string { return d.name + unmountedMark + nameFor(dir) }

func (d Daemon) removeMark(dir string) {
	_ = d.withDir(func(fd int) error { return unix.Unlinkat(fd, d.markFor(dir), 0) })
}

// Hold keeps the daemon running until ctx ends, in this process's control group, where the end of a login does not reach it.
// At first it moves the daemon to program. It calls news with the worker whenever that is new or a mount has ended.
func (d Daemon) Hold(ctx context.Context, program string, news func(worker int, err error)) {
	for mustTakeOver := true; ctx.Err() == nil; {
		hasTried := false
		if mustTakeOver {
			err := d.takeOver(ctx, program)
			if hasTried = !errors.Is(err, errNotRunning); hasTried && err != nil && ctx.Err() == nil {
				news(0, fmt.Errorf("cannot take over the running daemon: %w", err))
			}
		}
		mustTakeOver = false
		err := d.ask(ctx, program, request{Verb: hold}, func(r reply) bool {
			isElsewhere := controlGroup(r.Worker) != controlGroup(os.Getpid())
			if isElsewhere && hasTried {
				news(0, errors.New("it has not let this service take over, and may end with a login: see its log"))
			}
			mustTakeOver = isElsewhere && !hasTried
			news(r.Worker, nil)
			return !mustTakeOver
		})
		if err != nil && !errors.Is(err, errWorkerGone) && ctx.Err() == nil {
			news(0, err)
			_ = sleep(ctx, time.Second)
		}
	}
}

func controlGroup(process int) string {
	groups, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", process))
	return string(groups)
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pause):
		return nil
	}
}
