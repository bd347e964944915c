// Package index is the store's lookup table: a bbolt file that many processes
// share and whose damage is reported, never served.
//
// An Index opens its file for each transaction. [Index.Update] waits for a lock
// on the directory that holds it. [Index.Read] waits for nobody.
package index

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

var (
	// ErrCorrupt occurs when the file is cut short or fails a check.
	ErrCorrupt = errors.New("the index is damaged")
	// ErrUnwritable occurs when an update cannot reach the disk, as on a full
	// or read-only one. The file is as it was before the update.
	ErrUnwritable = errors.New("the index cannot be written")
)

// Index is one index file. Its methods may be called concurrently.
type Index struct {
	// Path is the file. An Index never creates it: one that is missing gives
	// fs.ErrNotExist, and Update turns an empty one into an empty index.
	Path string
	// NoSync leaves it to the caller to sync the file.
	NoSync bool
	// BeforeCommit, if set, can fail an update at the last moment.
	BeforeCommit func() error
	// Lock, if set, is how Update gets its exclusive flock on the file's
	// directory. It lets the caller decide how long to wait.
	Lock func() (unlock func(), err error)

	memory *memory
	cache  *pageCache
}

// Update runs fn in a transaction, and commits it if fn returns nil.
func (x *Index) Update(fn func(*Tx) error) error {
	if x.memory != nil {
		return x.memory.update(fn)
	}
	lock := x.Lock
	if lock == nil {
		lock = func() (func(), error) { return x.lockDir(unix.LOCK_EX) }
	}
	unlock, err := lock()
	if err != nil {
		return err
	}
	defer unlock()
	file, err := os.OpenFile(x.Path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	return x.update(file, fn)
}

// update owns file and closes it.
func (x *Index) update(file *os.File, fn func(*Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		// bbolt panics on what it finds wrong and may hold its mutexes then,
		// so it is abandoned. Its map would keep the file locked.
		if cause := recover(); cause != nil {
			_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
			_ = file.Close()
			err = fmt.Errorf("%w (%v)", ErrCorrupt, cause)
		}
	}()
	db, err := bolt.Open(x.Path, 0, &bolt.Options{
		NoSync:       x.NoSync,
		NoGrowSync:   x.NoSync,
		NoStatistics: true,
		PageSize:     pageSize,
		OpenFile:     func(string, int, os.FileMode) (*os.File, error) { return file, nil },
	})
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	} else if err != nil {
		return fmt.Errorf("%w (%w)", ErrCorrupt, err)
	}
	db.AllocSize = 8 * pageSize // the default would double a small store's size
	err = x.commit(db, file, fn)
	return errors.Join(err, db.Close())
}

func (x *Index) commit(db *bolt.DB, file *os.File, fn func(*Tx) error) error {
	inner, err := db.Begin(true)
	if err != nil {
		return err
	}
	w, err := newWriter(file, inner)
	if err == nil {
		err = fn(&Tx{trees: w, writer: w})
	}
	if err != nil {
		return errors.Join(err, inner.Rollback())
	}
	if x.BeforeCommit != nil {
		if err := x.BeforeCommit(); err != nil {
			return errors.Join(fmt.Errorf("%w: %w", ErrUnwritable, err), inner.Rollback())
		}
	}
	if err := inner.Commit(); err != nil {
		return fmt.Errorf("%w: %w", ErrUnwritable, err)
	}
	return nil
}

// lockDir locks the directory, not the file, so that it works on read-only
// media and while the file is being replaced.
func (x *Index) lockDir(how int) (unlock func(), err error) {
	path := filepath.Dir(x.Path)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	unlock = func() {
		_ = unix.Flock(fd, unix.LOCK_UN) // a child between fork and exec shares fd
		_ = unix.Close(fd)
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(fd, how)
	}
	if err != nil {
		unlock()
		return nil, &fs.PathError{Op: "lock", Path: path, Err: err}
	}
	return unlock, nil
}
