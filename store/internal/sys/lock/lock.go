// Package lock coordinates processes through byte-range locks on one file.
// The locks belong to an open file, so they also exclude goroutines from one
// another, and they die with their process.
//
// A [File] has the plain locks. [Slots] adds what a store needs: waits that are
// fair, say for whom and can be ended, and locks that outlast their file.
package lock

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Mode is how a lock is held.
type Mode int16

// A shared lock needs no write access to the file.
const (
	Shared    Mode = unix.F_RDLCK
	Exclusive Mode = unix.F_WRLCK
)

// File is one holder of locks.
type File struct{ file *os.File }

// Open opens path to take locks of the given mode, or shared ones.
func Open(path string, mode Mode) (*File, error) {
	flag := os.O_RDONLY
	if mode == Exclusive {
		flag = os.O_RDWR
	}
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return nil, err
	}
	return &File{file}, nil
}

// Acquire waits for one slot of the file at path.
func Acquire(path string, slot int64, mode Mode) (unlock func(), err error) {
	f, err := Open(path, mode)
	if err != nil {
		return nil, err
	}
	if err := f.Lock(slot, mode); err != nil {
		f.Close()
		return nil, err
	}
	return f.Close, nil
}

// Lock waits for a slot.
func (f *File) Lock(slot int64, mode Mode) error {
	waits.Add(1)
	defer waits.Add(-1)
	return f.control(setAndWait, &unix.Flock_t{Type: int16(mode), Start: slot, Len: 1})
}

// TryLock takes a slot if it is free.
func (f *File) TryLock(slot int64, mode Mode) (bool, error) {
	err := f.control(set, &unix.Flock_t{Type: int16(mode), Start: slot, Len: 1})
	if errors.Is(err, unix.EAGAIN) {
		return false, nil
	}
	return err == nil, err
}

// Unlock gives up a slot.
func (f *File) Unlock(slot int64) error {
	return f.control(set, &unix.Flock_t{Type: unix.F_UNLCK, Start: slot, Len: 1})
}

// Held lists the slots in [from, to) that other holders have locked.
func (f *File) Held(from, to int64) ([]int64, error) {
	if from >= to {
		return nil, nil
	}
	found := unix.Flock_t{Type: unix.F_WRLCK, Start: from, Len: to - from}
	if err := f.control(get, &found); err != nil || found.Type == unix.F_UNLCK {
		return nil, err
	}
	slot := max(from, found.Start)
	before, err := f.Held(from, slot)
	if err != nil {
		return nil, err
	}
	after, err := f.Held(slot+1, to)
	return append(append(before, slot), after...), err
}

// Close gives up all slots.
func (f *File) Close() {
	// A child between fork and exec shares the file, so closing is not enough.
	_ = f.control(set, &unix.Flock_t{Type: unix.F_UNLCK})
	_ = f.file.Close()
}

func (f *File) control(command int, lock *unix.Flock_t) error {
	for {
		err := unix.FcntlFlock(f.file.Fd(), command, lock)
		if err == nil {
			return nil
		} else if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "lock", Path: f.file.Name(), Err: err}
		}
	}
}
