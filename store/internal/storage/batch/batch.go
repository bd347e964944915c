// Package batch writes objects into new packs, each only if the store lacks a
// sound copy, and commits the packs together with a journal record.
package batch

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// maxClaims bounds a batch's memory: past it, its packs are committed without a name.
const maxClaims = 1 << 15

// Batch is a series of writes during which gc deletes nothing. Objects may be put
// concurrently. Once it has failed to store or commit something, it only fails.
type Batch struct {
	// Held counts the bytes that the store had already, Stored the bytes that
	// were written, and Healed the damaged objects that have been replaced.
	Held, Stored, Healed atomic.Int64
	// HasLateSource is set by one who puts a tensor from which a held one could be derived.
	HasLateSource atomic.Bool

	repo    *repo.Repo
	staging repo.Staging
	writer  *pack.Writer
	unlock  func()
	// rehearsal is set, instead of staging, writer and unlock, if the batch writes nothing.
	rehearsal *rehearsal

	// cached and files may be as old as the last commit. Nothing that they show can go meanwhile.
	cached atomic.Pointer[tables.CachedReader]
	files  *disk.OpenFiles

	// gate is shared while objects are put, and exclusive while packs move.
	gate sync.RWMutex
	// mending keeps two goroutines from rewriting one pack.
	mending sync.Mutex

	mu      sync.Mutex
	claimed map[object.Key]struct{} // held already, staged, or being either
	staged  map[object.Key]pack.Location
	// families has the latest staged spans, newest first, by their keys without the last byte.
	families map[uint64][]tables.Match
	// failed ends the batch, since a claimed object may not have been written.
	failed error
	// due, if interval is set, is when packs are next committed, however few.
	due      time.Time
	interval time.Duration
}

// Begin starts a batch, and creates the store if need be.
func Begin(r *repo.Repo) (*Batch, error) {
	unlock, err := r.LockToWrite()
	if err != nil {
		return nil, err
	}
	b, err := BeginLocked(r)
	if err != nil {
		unlock()
		return nil, err
	}
	b.unlock = unlock
	return b, nil
}

// BeginLocked is Begin for gc itself, which has the lock already.
func BeginLocked(r *repo.Repo) (*Batch, error) {
	if _, err := r.Refresh(); err != nil {
		return nil, err
	}
	staging, err := r.NewStaging()
	if err != nil {
		return nil, err
	}
	b := &Batch{repo: r, files: r.Disk.OpenFiles(), staging: staging, writer: pack.NewWriter(r.Disk, staging.Dir), unlock: func() {}}
	b.reset()
	return b, nil
}

func (b *Batch) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.files.Close()
	if old := b.cached.Swap(b.repo.CachedIndex()); old != nil {
		old.Reset()
	}
	b.due = time.Now().Add(b.interval)
	b.claimed = map[object.Key]struct{}{}
	b.staged = map[object.Key]pack.Location{}
	b.families = map[uint64][]tables.Match{}
}

func (b *Batch) index() tables.Reader { return b.cached.Load().Reader }

// Close drops what has not been committed.
func (b *Batch) Close() {
	b.files.Close()
	b.cached.Load().Reset()
	b.writer.Close()
	b.staging.Close()
	b.unlock()
}

// CommitEvery bounds the work that a kill can undo.
func (b *Batch) CommitEvery(interval time.Duration) {
	b.interval, b.due = interval, time.Now().Add(interval)
}

// Commit commits the batch's packs, and whatever plan adds to their record.
func (b *Batch) Commit(plan func(*journal.Record) error) error {
	if b.rehearsal != nil {
		return plan(&journal.Record{Time: time.Now().Unix()}) // it only says what it would do
	}
	if err := b.fail(b.writer.Seal()); err != nil {
		return err
	}
	err := b.repo.Commit(func(record *journal.Record) error {
		if err := plan(record); err != nil {
			return err
		}
		record.Packs = slices.Clone(b.writer.Staged())
		held, err := b.repo.Indexed.Locate(slices.Collect(maps.Keys(b.staged))...)
		if err != nil {
			return err
		}
		record.AllNew = len(held) > 0 && !slices.ContainsFunc(held, func(at pack.Location) bool { return !at.IsZero() })
		return b.writer.Publish()
	})
	b.reset()
	if err == nil && b.HasLateSource.Load() {
		b.repo.SetLateSource(true)
	}
	return b.fail(err)
}

// CommitPacks commits the batch's packs alone. Nothing holds their objects yet.
func (b *Batch) CommitPacks() error {
	return b.Commit(func(*journal.Record) error { return nil })
}

// fail notes err, which may be nil, and returns the batch's first error.
func (b *Batch) fail(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failed == nil {
		b.failed = err
	}
	return b.failed
}

// putting runs put, which stores objects, and keeps the batch within maxClaims.
func (b *Batch) putting(put func() error) error {
	b.gate.RLock()
	err := b.fail(put())
	b.gate.RUnlock()
	if err != nil || b.rehearsal != nil || !b.isFull() {
		return err
	}
	b.gate.Lock()
	defer b.gate.Unlock()
	if !b.isFull() {
		return nil
	}
	return b.CommitPacks()
}

// Reading runs read, which uses the batch's Reader while others put objects. No pack moves meanwhile.
func (b *Batch) Reading(read func() error) error {
	b.gate.RLock()
	defer b.gate.RUnlock()
	return read()
}

func (b *Batch) isFull() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.claimed) >= maxClaims || b.interval > 0 && time.Now().After(b.due)
}

// claim reports whether the caller is the first to deal with key. The others
// need not wait, because its failure fails them all.
func (b *Batch) claim(key object.Key) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, claimed := b.claimed[key]
	b.claimed[key] = struct{}{}
	return !claimed
}

// ParityBytes returns the size of the parity of the packs that have been committed.
func (b *Batch) ParityBytes() int64 { return b.writer.ParityBytes() }

// Reader reads the store's objects, and those that the batch has staged. It never asks the backup.
func (b *Batch) Reader() chunks.Reader {
	reader := chunks.Reader{Disk: b.repo.Disk, Files: b.files, Locate: b.locate, OnUse: b.repo.Backup.NoteUse}
	if b.rehearsal != nil {
		reader.Unwritten = b.rehearsal.load
	}
	return reader
}

func (b *Batch) locate(key object.Key) (chunks.Place, error) {
	b.mu.Lock()
	location, staged := b.staged[key]
	b.mu.Unlock()
	if staged && b.rehearsal != nil {
		return chunks.Place{Location: location}, nil
	} else if staged {
		return chunks.Place{Location: location, Path: b.writer.StagedPath(location.Pack)}, b.writer.Flush()
	}
	if at, err := chunks.LocatorOf(b.index())(key); err == nil {
		return at, nil
	}
	return chunks.LocatorOf(b.repo.Indexed)(key)
}

// Write stages an encoded object, whether or not the store has it.
func (b *Batch) Write(header pack.Header, encoded []byte) error {
	add := b.writer.Add
	if b.rehearsal != nil {
		add = b.rehearsal.add
	}
	location, size, err := add(header, encoded)
	if err != nil {
		return err
	}
	b.Stored.Add(size)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.staged[header.Key] = location
	for _, key := range header.Sketch {
		older := b.families[key>>8]
		b.families[key>>8] = slices.Insert(older[:min(len(older), maxInFamily-1)], 0, tables.Match{Key: key, Span: header.Key.ID})
	}
	return nil
}
