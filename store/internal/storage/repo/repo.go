// Package repo keeps the order in which a store's directory is written, so
// that any number of processes may use it and any of them may die.
//
// A change is made in three steps: its packs are synced and moved into place,
// a journal record that names them is written, and the index applies the
// record. The second step is the commit. Whoever finds the index behind the
// journal does the third.
//
// A change waits for other processes, and says so. A lookup does not: it does
// without a record that is still being applied, and applies any other in memory
// if a lock is not to be had.
package repo

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"tensorfs/store/internal/backup/fetch"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// What a store holds besides its packs, its journal and its index.
const (
	// WarmDir has plain copies of files.
	WarmDir = "warm"
	// AutoWarmDir has those that mounts make and remove by themselves.
	AutoWarmDir = WarmDir + "/auto"
	// RemotesDir has the remote indexes.
	RemotesDir = "remotes"

	formatFile  = "format"
	lockFile    = "lock"
	reserveFile = "reserve"
	stagingDir  = "tmp"
	neuronDir   = "neuron"
)

// Repo is a store's directory. Its methods may be called concurrently.
type Repo struct {
	*shared
	// ctx ends the waits for other processes, those of onDisk too.
	ctx    context.Context
	onDisk *tables.Index
}

// shared is what a Repo has in common with those that Until makes of it.
type shared struct {
	Disk *disk.Disk
	// Indexed reads the index as of the last refresh, so it is the one to use
	// while a commit is planned.
	Indexed tables.Reader
	// Latest reads the index with every committed change in it.
	Latest tables.Reader

	// Backup fetches what the store has evicted.
	Backup *fetch.Fetcher

	// format is the store's as last read, or 0 while there is no store.
	format atomic.Int64

	// isRebuilt is set for a result of Rebuilt, whose position never changes.
	isRebuilt bool
	// hasListedJournal is guarded by committing.
	hasListedJournal bool

	current atomic.Pointer[position]
	// inMemory stands in while onDisk cannot be written. It is written under replaying.
	inMemory  atomic.Pointer[tables.Index]
	replaying sync.Mutex
	// One goroutine at a time goes for the commit lock to write, and one to
	// read. They are apart because the first may wait for long.
	committing *semaphore.Weighted
	refreshing sync.Mutex

	slots lock.Slots
	pins  pins
	// packs are those that readers have used a moment ago.
	packs *disk.OpenFiles

	memos struct {
		sync.Mutex
		refused time.Time
	}
	salvaged  *Repo
	salvaging sync.Mutex
}

// Open opens the store in dir. Where there is none yet it reads as empty, and
// Prepare creates it. hook may be nil.
func Open(dir string, hook disk.Hook) (*Repo, error) {
	root, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	r := newRepo(&disk.Disk{Root: root, Hook: hook})
	if _, err := r.Exists(); err != nil {
		return nil, err
	}
	return r, nil
}

// Reopen returns the same store with pins of its own.
func (r *Repo) Reopen() *Repo { return newRepo(r.Disk).Until(r.ctx) }

func newRepo(d *disk.Disk) *Repo {
	r := &Repo{&shared{Disk: d, packs: d.OpenFiles(), committing: semaphore.NewWeighted(1)}, context.Background(), tables.Open(d, tables.File)}
	r.slots = lock.Slots{File: d.Path(lockFile), Dir: d.Path(journal.Dir)}
	r.Backup = fetch.New(d, r.newFetchStaging)
	r.Indexed = tables.Following(func() (*tables.Index, error) { return r.indexToRead(), nil })
	r.Latest = tables.Following(func() (*tables.Index, error) {
		_, err := r.Refresh()
		return r.indexToRead(), err
	})
	return r
}

// Dir returns the store's directory.
func (r *Repo) Dir() string { return r.Disk.Root }

// Close ends all pins, and leaves no file open.
func (r *Repo) Close() {
	r.Backup.Close()
	r.pins.close()
	r.packs.Close()
}

// ClosePacks closes the packs that are kept open between reads, as a deleted one keeps its space until then.
func (r *Repo) ClosePacks() { r.packs.Close() }

// NewCached reads objects while gc may move them.
func (r *Repo) NewCached() *chunks.Cached {
	return chunks.NewCached(r.Disk, r.packs, r.Indexed, r.Refresh, r.Backup)
}

// Reader reads objects as of the last refresh, but for evicted ones. The caller keeps gc away.
func (r *Repo) Reader() chunks.Reader { return chunks.NewReader(r.Disk, r.Indexed) }

// FetchingReader is Reader for evicted objects too.
func (r *Repo) FetchingReader() chunks.Reader {
	reader := r.Reader()
	reader.Backup = r.Backup
	return reader
}

// CachedIndex is Indexed for many small lookups.
func (r *Repo) CachedIndex() *tables.CachedReader {
	if x := r.indexToRead(); x != nil {
		return x.Cached()
	}
	return &tables.CachedReader{Reader: r.Indexed, Reset: func() {}}
}

// NewWalk starts a walk as of the last refresh. The caller keeps gc away.
func (r *Repo) NewWalk() *chunks.Walk { return chunks.NewWalk(r.Disk, r.Indexed) }

// Exists reports whether the store has been created. It fails for a directory
// that holds something else, or a store that this program is too old for.
func (r *Repo) Exists() (bool, error) {
	if r.format.Load() > 0 {
		return true, nil
	}
	err := r.readFormat()
	if errors.Is(err, fs.ErrNotExist) {
		return false, r.checkEmpty()
	}
	return err == nil, err
}

// MustExist fails unless the store has been created.
func (r *Repo) MustExist() error {
	if exists, err := r.Exists(); exists || err != nil {
		return err
	}
	return fmt.Errorf("there is no store in %s", r.Dir())
}

// checkEmpty accepts a directory that is missing, empty or being made a store.
func (r *Repo) checkEmpty() error {
	entries, err := r.Disk.List(".")
	if err != nil {
		return err
	}
	if isRecovering, err := r.Disk.Exists(recoveringFile); err != nil {
		return err
	} else if isRecovering {
		return fmt.Errorf("%s %w", r.Dir(), errRecovering)
	}
	allowed := []string{"lost+found"}
	// The lock file comes first, so it tells our "tmp" from someone else's.
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == lockFile }) {
		allowed = append(allowed, lockFile, formatFile, tables.File, reserveFile, stagingDir, WarmDir, RemotesDir, neuronDir, pack.Dir, pack.ParityDir, pack.OutlineDir, journal.Dir, link.Dir)
	}
	for _, entry := range entries {
		if !slices.Contains(allowed, entry.Name()) {
			return fmt.Errorf("%s is not a tensorfs store, and is not empty (it holds %s): choose another directory", r.Dir(), entry.Name())
		}
	}
	return nil
}
