package tables

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"path/filepath"

	"tensorfs/index"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/sys/lock"
)

// File is the name of an index in its directory.
const File = "index.db"

// BatchSize bounds the rows of a transaction, and with them memory and other processes' wait.
const BatchSize = 1000

var (
	// ErrMissing occurs when there is no index file.
	ErrMissing = errors.New("no index")
	// ErrCorrupt occurs when the index fails a check.
	ErrCorrupt = index.ErrCorrupt
	// ErrUnwritable occurs when a change cannot reach the disk.
	ErrUnwritable = index.ErrUnwritable
)

// WithCure adds to an ErrCorrupt what the user can do about it.
func WithCure(err error) error {
	if errors.Is(err, ErrCorrupt) {
		return fmt.Errorf("%w: run `tensorfs reindex`", err)
	}
	return err
}

// IsUnusable reports whether err says that an index is missing or damaged.
func IsUnusable(err error) bool {
	return errors.Is(err, ErrMissing) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt)
}

// Index is one set of tables, in a file or in memory.
type Index struct {
	Reader
	index *index.Index
}

func wrap(x *index.Index) *Index { return &Index{Reader{x.Read}, x} }

// Open returns the index in the file name. It does not touch the file yet.
func Open(d *disk.Disk, name string) *Index {
	return wrap(&index.Index{
		Path:         d.Path(name),
		BeforeCommit: func() error { return d.Announce(disk.Op{Verb: disk.Commit, Path: name}) },
	}).Until(context.Background())
}

// Until returns the same index, whose changes wait for other processes until ctx ends.
func (x *Index) Until(ctx context.Context) *Index {
	return x.withLock(func(dir string) (func(), error) { return lock.Flock(ctx, dir) })
}

// Briefly returns the same index, whose changes fail with lock.ErrBusy rather than wait for long.
func (x *Index) Briefly() *Index {
	return x.withLock(func(dir string) (func(), error) {
		return lock.Briefly(func(ctx context.Context) (func(), error) { return lock.Flock(ctx, dir) })
	})
}

func (x *Index) withLock(flock func(dir string) (unlock func(), err error)) *Index {
	changed := *x.index
	changed.Lock = func() (func(), error) { return flock(filepath.Dir(changed.Path)) }
	return wrap(&changed)
}

// CachedReader is a Reader for many small lookups. It may miss what has been applied since the first.
type CachedReader struct {
	Reader
	Reset func()
}

// Cached returns a reader that keeps the pages it has read until Reset is called.
func (x *Index) Cached() *CachedReader {
	cached, reset := x.index.Cached()
	view := func(read func(*index.Tx) error) error { return WithCure(cached.Read(read)) }
	return &CachedReader{Reader{view}, reset}
}

// IsInMemory tells a result of InMemory from a file.
func (x *Index) IsInMemory() bool { return x.index.Path == "" }

// OpenUnsynced is Open for a caller that syncs the file itself.
func OpenUnsynced(d *disk.Disk, name string) *Index {
	x := Open(d, name)
	x.index.NoSync = true
	return x
}

// InMemory returns a private copy of from, or an empty index if from is nil.
func InMemory(from *Index) (*Index, error) {
	var original *index.Index
	if from != nil {
		original = from.index
	}
	copied, err := index.InMemory(original)
	if err != nil {
		return nil, err
	}
	return wrap(copied), nil
}

// Reader looks things up, and waits for no other process. Each call is one
// transaction, and a listing is several: none is open while the caller's code runs.
type Reader struct {
	view func(func(*index.Tx) error) error
}

// Following returns a Reader that asks current for the index before each
// transaction. A nil index reads as an empty one.
func Following(current func() (*Index, error)) Reader {
	return Reader{func(read func(*index.Tx) error) error {
		x, err := current()
		if x == nil || err != nil {
			return err
		}
		return WithCure(x.view(read))
	}}
}

// lookUp returns what read finds in one transaction. read may run more than once.
func lookUp[T any](r Reader, read func(*index.Tx) (T, error)) (value T, err error) {
	err = r.view(func(tx *index.Tx) (err error) {
		value, err = read(tx)
		return err
	})
	return value, err
}

// rows yields a table's rows under prefix.
func (r Reader) rows(table index.Bucket, prefix []byte) iter.Seq2[index.Row, error] {
	return func(yield func(index.Row, error) bool) {
		// Many callers want only the first row.
		for from, limit := prefix, 16; ; limit = BatchSize {
			rows, err := lookUp(r, func(tx *index.Tx) ([]index.Row, error) { return tx.Scan(table, prefix, from, limit) })
			if err != nil {
				yield(index.Row{}, err)
				return
			}
			for _, row := range rows {
				if !yield(row, nil) {
					return
				}
			}
			if len(rows) < limit {
				return
			}
			from = join(rows[limit-1].Key, "\x00")
		}
	}
}

// list yields what decode makes of each row under prefix, and ends at the first error.
func list[T any](r Reader, table index.Bucket, prefix []byte, decode func(index.Row) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for row, err := range r.rows(table, prefix) {
			var value T
			if err == nil {
				value, err = decode(row)
			}
			if !yield(value, err) || err != nil {
				return
			}
		}
	}
}
