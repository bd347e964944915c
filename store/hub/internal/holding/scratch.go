package holding

import (
	"crypto/rand"
	"errors"
	"io/fs"

	"tensorfs/store/internal/sys/disk"
)

// Scratch is a file on the store's disk that goes when it is closed, or after its process.
type Scratch struct {
	*disk.File
	disk *disk.Disk
	name string
}

// NewScratch returns an empty Scratch. Calls must not overlap.
func (s *Store) NewScratch() (*Scratch, error) {
	if s.staging.Dir != "" {
		if scratch, err := s.createScratch(); !errors.Is(err, fs.ErrNotExist) {
			return scratch, err
		}
	}
	// There is no directory yet, or somebody has emptied tmp/.
	staging, err := s.repo.NewStaging()
	if err != nil {
		return nil, err
	}
	s.staging.Close()
	s.staging = staging
	return s.createScratch()
}

func (s *Store) createScratch() (*Scratch, error) {
	name := s.staging.Dir + "/" + rand.Text()
	file, err := s.repo.Disk.Create(name)
	if err != nil {
		return nil, err
	}
	return &Scratch{file, s.repo.Disk, name}, nil
}

// Close removes the file.
func (s *Scratch) Close() {
	s.File.Close()
	_ = s.disk.Remove(s.name) // or it goes with its directory
}
