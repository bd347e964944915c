package warm

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/userfiles/walk"
)

// File is an open copy that has passed its check. Its methods may be called concurrently.
type File struct {
	plain *os.File
	// stamp is what the copy had when it was checked.
	stamp  walk.Stamp
	stored *read.File
}

// A verdict is what a check finds of a copy that has one stamp.
type verdict struct {
	stamp   walk.Stamp
	once    sync.Once
	damaged atomic.Bool
}

// verdicts has this process's latest verdict on each copy, by its path.
var verdicts = struct {
	sync.Mutex
	byPath map[string]*verdict
}{byPath: map[string]*verdict{}}

func verdictOn(path string, stamp walk.Stamp) *verdict {
	verdicts.Lock()
	defer verdicts.Unlock()
	v := verdicts.byPath[path]
	if v == nil || v.stamp != stamp {
		v = &verdict{stamp: stamp}
		verdicts.byPath[path] = v
	}
	return v
}

// isKnownDamaged reports whether the copy at path has failed a check, and has not changed since.
func isKnownDamaged(path string) bool {
	verdicts.Lock()
	v := verdicts.byPath[path]
	verdicts.Unlock()
	var stat unix.Stat_t
	return v != nil && v.damaged.Load() && unix.Stat(path, &stat) == nil && walk.StampOf(&stat) == v.stamp
}

// Open opens the copy of stored, the file with the given ID, and takes stored
// over if it succeeds. It fails with fs.ErrNotExist if there is no sound copy.
func Open(r *repo.Repo, id object.ID, stored *read.File) (*File, error) {
	path := r.Disk.Path(read.WarmPath(id))
	plain, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &File{plain: plain, stored: stored}
	if f.stamp, err = f.stampNow(); err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	v := verdictOn(path, f.stamp)
	v.once.Do(func() {
		if err := f.check(id); err != nil {
			v.damaged.Store(true)
			slog.Warn("a warm copy is damaged, so the packs are read instead: run `tensorfs verify --repair`", "copy", path, "error", err)
		}
	})
	if v.damaged.Load() || f.hasChanged() {
		return nil, errors.Join(fmt.Errorf("%s is no sound copy: %w", path, fs.ErrNotExist), plain.Close())
	}
	return f, nil
}

// check reads through the page cache, so that the load which follows finds the copy there.
func (f *File) check(id object.ID) error {
	if f.stamp.Size != f.stored.Size() {
		return fmt.Errorf("it has %d bytes, not %d", f.stamp.Size, f.stored.Size())
	}
	err := f.stored.CheckCopy(f.plain)
	if err == nil {
		return nil
	}
	// The fault may lie with the list of chunks, and the copy be all that is left.
	if whole, readErr := read.HashOf(io.NewSectionReader(f.plain, 0, f.stamp.Size)); readErr == nil && whole == id {
		return nil
	}
	return err
}

func (f *File) stampNow() (walk.Stamp, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(f.Fd()), &stat)
	return walk.StampOf(&stat), err
}

func (f *File) hasChanged() bool {
	now, err := f.stampNow()
	return err != nil || now != f.stamp
}

// ReadAt implements io.ReaderAt. It reads the packs where the copy cannot be read, and once that has changed.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	// A write moves the stamp before it moves a byte, so the stamp is looked at last.
	if n, err := f.plain.ReadAt(p, offset); err == nil && !f.hasChanged() {
		return n, nil
	}
	return f.stored.ReadAt(p, offset)
}

// Fd returns the copy's descriptor. Reads through it do not notice a change.
func (f *File) Fd() uintptr { return f.plain.Fd() }

// Close closes the copy and the stored file.
func (f *File) Close() error { return errors.Join(f.plain.Close(), f.stored.Close()) }
