package index

import (
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// memory is an index in a file that has no name and ends with its last reference.
type memory struct {
	mu   sync.RWMutex
	file *os.File
}

// InMemory returns a private index for use where the disk cannot be written.
// It starts as a copy of from, or empty if from is nil. Like Read, it waits for nobody.
func InMemory(from *Index) (*Index, error) {
	file, err := anonymousFile()
	if err != nil {
		return nil, err
	}
	if from != nil {
		if err := from.copyTo(file); err != nil {
			_ = file.Close()
			return nil, err
		}
	}
	return &Index{memory: &memory{file: file}}, nil
}

func (x *Index) copyTo(file *os.File) error {
	return x.untilCurrent(func(s *snapshot) error {
		if _, err := io.Copy(io.NewOffsetWriter(file, 0), io.NewSectionReader(s.file, 0, int64(s.pages)*pageSize)); err != nil {
			return err
		}
		return s.checkCurrent()
	})
}

func (m *memory) update(fn func(*Tx) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	fd, err := unix.FcntlInt(m.file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return (&Index{NoSync: true}).update(os.NewFile(uintptr(fd), "index in memory"), fn)
}
