package index

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// View runs fn once, in a read-only transaction. It waits for a running update,
// and updates wait for it.
func (x *Index) View(fn func(*Tx) error) error {
	if x.memory == nil {
		unlock, err := x.lockDir(unix.LOCK_SH)
		if err != nil {
			return err
		}
		defer unlock()
	}
	return x.Read(fn)
}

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
	s, locked := new(snapshot), false
	for try := 0; ; try++ {
		if try >= unlockedTries && !locked {
			if unlock, err := x.lockDir(unix.LOCK_SH | unix.LOCK_NB); err == nil {
				locked = true
				defer unlock()
			}
		}
		s.overtaken = false
		if err := x.once(s, use); !s.overtaken {
			return err
		}
	}
}

// once opens the file anew, so that it follows a rename and keeps no deleted file's space.
func (x *Index) once(s *snapshot, use func(*snapshot) error) error {
	var file *os.File
	if x.memory != nil {
		x.memory.mu.RLock()
		defer x.memory.mu.RUnlock()
		file = x.memory.file
	} else {
		var err error
		// O_NONBLOCK means nothing to a plain file, but saves package os four system calls.
		if file, err = os.OpenFile(x.Path, os.O_RDONLY|unix.O_NONBLOCK, 0); err != nil {
			return err
		}
		defer file.Close()
	}
	if err := s.start(file); err != nil {
		return err
	}
	return use(s)
}
