package index

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Read runs fn in a read-only transaction without waiting for any other process.
// All that fn is given comes from one commit. If an update overtakes it, its
// next lookup may fail and fn then runs again, so that must be harmless.
func (x *Index) Read(fn func(*Tx) error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w (%v)", ErrCorrupt, cause) // as in an update
		}
	}()
	return x.untilCurrent(func(s *snapshot) error { return fn(&Tx{trees: s}) })
}

// unlockedTries is how often a reader lets updates overtake it before it tries to hold them off.
const unlockedTries = 8

// untilCurrent calls use with the newest commit until no update has overtaken it.
func (x *Index) untilCurrent(use func(*snapshot) error) error {
	locked := false
	for try := 0; ; try++ {
		if try >= unlockedTries && !locked {
			if unlock, err := x.lockDir(unix.LOCK_SH | unix.LOCK_NB); err == nil {
				locked = true
				defer unlock()
			}
		}
		if overtaken, err := x.once(use); !overtaken {
			return err
		}
	}
}

// once opens the file anew, so that it follows a rename and keeps no deleted file's space.
func (x *Index) once(use func(*snapshot) error) (overtaken bool, err error) {
	var file *os.File
	switch {
	case x.cache != nil:
		return x.cache.once(x.Path, use)
	case x.memory != nil:
		x.memory.mu.RLock()
		defer x.memory.mu.RUnlock()
		file = x.memory.file
	default:
		if file, err = openToRead(x.Path); err != nil {
			return false, err
		}
		defer file.Close()
	}
	s := new(snapshot)
	defer s.close()
	if err = s.start(file); err == nil {
		err = use(s)
	}
	return s.overtaken, err
}

func openToRead(path string) (*os.File, error) {
	// O_NONBLOCK means nothing to a plain file, but saves package os four system calls.
	return os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
}
