package store

import (
	"errors"

	"tensorfs/store/internal/model/read"
)

// File is an open stored file or tensor. It keeps its content, through Remove
// and GC in any process, until it is closed. Its methods may be called concurrently.
type File struct{ file *read.File }

func newFile(file *read.File, err error) (*File, error) {
	if err != nil {
		return nil, err
	}
	if err := file.Reach(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{file}, nil
}

// OpenObject opens the file or tensor that has the given ID. Of what only
// adopted folders hold, it finds no more than their models that the store shows.
func (s *Store) OpenObject(id ID) (*File, error) { return newFile(s.shown.OpenObject(id)) }

// Size returns the file's length.
func (f *File) Size() int64 { return f.file.Size() }

// ReadAt implements io.ReaderAt. Damage gives ErrDamaged, never other bytes.
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) { return f.file.ReadAt(p, offset) }

// LendAt is ReadAt for a caller that keeps what it reads, as the kernel does for
// a mount. It leaves packs out of the page cache and spares the copy of large
// pieces that are decoded already, so it returns the len(p) bytes as parts, only
// some of which lie in p. They must not be changed, and are valid until done is called.
func (f *File) LendAt(p []byte, offset int64) (parts [][]byte, done func(), err error) {
	return f.file.LendAt(p, offset)
}

// Close lets gc have what only this file kept.
func (f *File) Close() error { return f.file.Close() }
