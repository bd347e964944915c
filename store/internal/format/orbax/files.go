package orbax

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math"
	"path"

	"tensorfs/store/internal/format"
)

// A value is what a key holds: a range of a file, or bytes within a tree node.
type value struct {
	path         string // for an inline value, the file of its node
	offset, size int64
	inline       []byte
}

// slice returns a range that the caller knows to lie within v.
func (v value) slice(offset, size int64) value {
	if v.inline != nil {
		return value{path: v.path, size: size, inline: v.inline[offset:][:size]}
	}
	return value{path: v.path, offset: v.offset + offset, size: size}
}

func (v value) from(offset int) value {
	return v.slice(int64(offset), v.size-int64(offset))
}

// A lookup finds a zarr key, such as "NAME/.zarray", wherever a checkpoint keeps its keys.
type lookup func(key string) (v value, found bool, err error)

// files reads values, keeping a few files open between reads.
type files struct {
	dir  format.Dir
	open map[string]format.File
}

func newFiles(dir format.Dir) *files {
	return &files{dir, map[string]format.File{}}
}

// file returns a file that is good until the next call.
func (s *files) file(path string) (format.File, error) {
	const mostOpen = 128
	if f, ok := s.open[path]; ok {
		return f, nil
	}
	if len(s.open) == mostOpen {
		s.close()
	}
	f, err := s.dir.Open(path)
	if err == nil {
		s.open[path] = f
	}
	return f, err
}

func (s *files) close() {
	for _, f := range s.open {
		f.Close()
	}
	clear(s.open)
}

// under looks keys up as files below root.
func (s *files) under(root string) lookup {
	return func(key string) (value, bool, error) {
		name := path.Join(root, key)
		f, err := s.file(name)
		if errors.Is(err, fs.ErrNotExist) {
			return value{}, false, nil
		} else if err != nil {
			return value{}, false, err
		}
		return value{path: name, size: f.Size()}, true, nil
	}
}

// check makes sure that v, which manifest led to, is all there.
func (s *files) check(v value, manifest string) error {
	if v.inline != nil {
		return nil
	}
	f, err := s.file(v.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return format.Missing(v.path, manifest)
	case err != nil:
		return err
	case v.size > f.Size()-v.offset:
		return format.Truncated(v.path, f.Size(), v.offset+min(v.size, math.MaxInt64-v.offset))
	}
	return nil
}

func (s *files) reader(v value) *io.SectionReader {
	if v.inline != nil {
		return io.NewSectionReader(bytes.NewReader(v.inline), 0, v.size)
	}
	return io.NewSectionReader(namedFile{s, v.path}, v.offset, v.size)
}

// read returns all of v, whose size the caller has bounded.
func (s *files) read(v value) ([]byte, error) {
	return format.ReadAt(s.reader(v), 0, v.size)
}

// text returns the whole of the manifest at path.
func (s *files) text(path string) ([]byte, error) {
	f, err := s.file(path)
	if err != nil {
		return nil, err
	}
	return format.ReadText(path, f)
}

// namedFile opens its file again if files has closed it.
type namedFile struct {
	files *files
	path  string
}

func (n namedFile) ReadAt(p []byte, offset int64) (int, error) {
	f, err := n.files.file(n.path)
	if err != nil {
		return 0, ioError{err}
	}
	read, err := f.ReadAt(p, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		err = ioError{err}
	}
	return read, err
}

// ioError tells a failing disk from bad data once both have passed through a decompressor.
type ioError struct{ error }

func (e ioError) Unwrap() error { return e.error }
