// Package store keeps model directories by content, each tensor once.
//
// A [Store] maps names to histories of versions. Each version is an immutable
// [Tree] whose files read back byte for byte, or fail. Any number of goroutines
// and processes may use one store at once, and what a method has reported as
// done survives a crash.
//
// The models in adopted folders are found like added ones, and have a Folder. They
// come and go with their files.
//
// Package view shows a store as a file system. This package is only the front
// of the store: docs/design.md maps the internal packages that do the work.
package store

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"tensorfs/store/handover"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/remote/transfer"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
)

// ID is a BLAKE3 hash. String gives its 64 hex digits, Short the first 12.
type ID = object.ID

// Progress is a func(done, total int64) that is told how many of a task's bytes are done. Calls do not overlap.
type Progress = progress.Func

var (
	// ErrNotFound occurs when no name, version or object matches. It is an fs.ErrNotExist.
	ErrNotFound = chunks.ErrNotFound
	// ErrDamaged occurs when stored bytes are missing or fail their check.
	ErrDamaged = chunks.ErrDamaged
	// ErrRefused occurs when a model to be added is damaged. AddOptions.Force overrides it.
	ErrRefused = add.ErrRefused
)

// Store is a directory of models.
type Store struct {
	// repo is what changes go to, and shown what lookups answer from.
	repo  *repo.Repo
	shown names.Source
	// upstream is the remote that shows through, if any.
	upstream *transfer.Attachment
}

// Open opens the store in dir. Where there is none yet the store is empty, and
// its first write creates it.
func Open(dir string) (*Store, error) {
	r, err := repo.Open(dir, nil)
	if err != nil {
		return nil, err
	}
	return &Store{r, names.Shown(r), nil}, nil
}

// WithContext returns the same store, except that methods without a context of
// their own stop waiting for other processes when ctx ends. Closing one closes both.
func (s *Store) WithContext(ctx context.Context) *Store {
	same := *s
	same.repo = s.repo.Until(ctx)
	return &same
}

// Dir returns the store's directory.
func (s *Store) Dir() string { return s.repo.Dir() }

// MustExist fails if no write has created the store yet, or its disk is not mounted.
func (s *Store) MustExist() error {
	if exists, err := s.repo.Exists(); exists || err != nil {
		return err
	}
	return fmt.Errorf("%w: mount its disk, or name the store with --store", s.repo.MustExist())
}

// Close lets gc have what any open files still keep.
func (s *Store) Close() error {
	s.upstream.Close()
	s.repo.Close()
	return nil
}

// KeepPins is for package fusefs. It has what open files keep from gc stay so between two workers.
// Call reopened once the last worker's files are open again.
func (s *Store) KeepPins(state *handover.State) (reopened func()) {
	return s.repo.KeepPins(func(fd int) (drop func()) {
		id := rand.Uint64() // the last worker's are still kept
		state.Keep(handover.Pins, id, fd)
		return func() { state.Drop(handover.Pins, id) }
	})
}

// Revision identifies the state of a store.
type Revision struct {
	// Number grows with every change, by any process.
	Number uint64
	// NamesChanged is when a name was last set or removed.
	NamesChanged time.Time
}

// Revision returns the current revision. While nothing changes it costs one
// stat, so a cache can ask before each use.
func (s *Store) Revision() (Revision, error) {
	state, err := s.shown.State()
	if err != nil {
		return Revision{}, err
	}
	return Revision{state.Applied, time.Unix(state.NamesChanged, 0)}, nil
}

// Upgrade raises the store to the latest format now, rather than with the first
// write. It returns the formats before and after.
func (s *Store) Upgrade() (from, to int, err error) {
	if err := s.MustExist(); err != nil {
		return 0, 0, err
	}
	from = s.repo.Format()
	return from, repo.LatestFormat, s.repo.Upgrade()
}
