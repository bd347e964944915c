package handover

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// State is what one mount leaves with the keeper. A mount without a keeper has a nil
// State, which keeps and finds nothing. Its methods may be called concurrently,
// except for those that find what was inherited.
type State struct {
	keeper Link
	mount  uint64
	log    log

	// The last worker has left these.
	files   map[Key]int
	records map[Key]Record
}

// NewState starts the State of a new mount.
func NewState(keeper Link, mount uint64) (*State, error) {
	s := newState(keeper, mount)
	var err error
	if s.log.file, err = NewMemory("log"); err != nil {
		return nil, err
	}
	s.log.keep(s.log.file)
	return s, nil
}

func newState(keeper Link, mount uint64) *State {
	s := &State{keeper: keeper, mount: mount, files: map[Key]int{}}
	s.log.limit, s.log.keep = slack, func(file *os.File) { s.Keep(Log, 0, int(file.Fd())) }
	return s
}

// Inherit sorts a keeper's files by mount. Each State has yet to Load.
func Inherit(keeper Link, files Files) map[uint64]*State {
	states := map[uint64]*State{}
	for name, file := range files {
		if states[name.Mount] == nil {
			states[name.Mount] = newState(keeper, name.Mount)
		}
		states[name.Mount].files[name.Key] = file
	}
	return states
}

// Load reads the inherited records.
func (s *State) Load() (err error) {
	if s.log.file = s.TakeFile(Log, 0, "log"); s.log.file == nil {
		return errors.New("its log is missing")
	}
	s.records, err = s.log.load()
	return err
}

// Keep has the keeper hold what fd leads to, until Drop. fd stays the caller's.
func (s *State) Keep(kind Kind, id uint64, fd int) { s.send(Keep, Key{kind, id}, fd) }

// Drop undoes Keep.
func (s *State) Drop(kind Kind, id uint64) { s.send(Drop, Key{kind, id}, NoFile) }

func (s *State) send(verb Verb, key Key, fd int) {
	if s != nil {
		_ = s.keeper.Send(Message{verb, Name{s.mount, key}, fd}) // the worker learns by itself that its keeper is gone
	}
}

// Put sets a record.
func (s *State) Put(kind Kind, id uint64, record Record) { s.Write(Change{Key{kind, id}, record}) }

// Delete removes a record.
func (s *State) Delete(kind Kind, id uint64) { s.Put(kind, id, nil) }

// Write makes changes together. If there is no memory for that it panics, since the log is still true so far.
func (s *State) Write(changes ...Change) {
	if s == nil {
		return
	}
	if err := s.log.write(changes); err != nil {
		panic(fmt.Errorf("cannot write the log for the next worker: %w", err))
	}
}

// Record returns an inherited record, or nil.
func (s *State) Record(kind Kind, id uint64) Record {
	if s == nil {
		return nil
	}
	return s.records[Key{kind, id}]
}

// RecordIDs returns, in order, those of the inherited records of a kind.
func (s *State) RecordIDs(kind Kind) []uint64 {
	if s == nil {
		return nil
	}
	return idsOf(s.records, kind)
}

// FileIDs is RecordIDs for the inherited files that have not been taken.
func (s *State) FileIDs(kind Kind) []uint64 {
	if s == nil {
		return nil
	}
	return idsOf(s.files, kind)
}

func idsOf[V any](table map[Key]V, kind Kind) (ids []uint64) {
	for key := range maps.Keys(table) {
		if key.Kind == kind {
			ids = append(ids, key.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// Take gives the caller an inherited descriptor, or NoFile. The keeper goes on holding its own.
func (s *State) Take(kind Kind, id uint64) int {
	if s == nil {
		return NoFile
	}
	fd, found := s.files[Key{kind, id}]
	if !found {
		return NoFile
	}
	delete(s.files, Key{kind, id})
	return fd
}

// TakeFile is Take for a file that is to have a name, and returns nil if there is none.
func (s *State) TakeFile(kind Kind, id uint64, name string) *os.File {
	return os.NewFile(uintptr(s.Take(kind, id)), name)
}

// Settle lets go of what was inherited. The files that nobody has taken belonged to requests that were cut short.
func (s *State) Settle() {
	if s == nil {
		return
	}
	for key, fd := range s.files {
		s.Drop(key.Kind, key.ID)
		_ = unix.Close(fd)
	}
	s.files, s.records = nil, nil
}

// End has the keeper forget the mount. Nothing may use s any more.
func (s *State) End() {
	s.send(DropMount, Key{}, NoFile)
	s.Settle()
	_ = s.log.file.Close() // a nil one gives an error
}
