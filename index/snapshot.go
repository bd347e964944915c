package index

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"os"
	"slices"
	"sync"
)

// A file starts with two meta pages, which commits overwrite in turn.
const (
	metaMagic   = 0xED0CDAED
	metaVersion = 2
	// The offsets of a meta page's fields.
	magicAt    = headerSize
	versionAt  = headerSize + 4
	rootAt     = headerSize + 16
	freelistAt = headerSize + 32
	pagesAt    = headerSize + 40
	commitAt   = headerSize + 48
	metaSumAt  = headerSize + 56
	metaSize   = headerSize + 64
)

// metas is the start of a file, up to the last field of its second meta page.
type metas [pageSize + metaSize]byte

// errOvertaken ends a reading that Read then starts again.
var errOvertaken = errors.New("the index has changed")

// snapshot reads the pages of the newest commit, and needs no lock for that.
// The next commit writes only to pages that this one does not use, and then a
// meta page. So a page is this commit's if the meta pages are the same after it
// has been read.
type snapshot struct {
	file *os.File
	// before and now are the meta pages at the start, and at the last look.
	before, now metas
	overtaken   bool

	root, freelist, pages uint64
	seen                  map[uint64]page
}

// sparePages saves allocating a page for each that is read, which costs as much as to read it.
var sparePages = sync.Pool{New: func() any { return new([pageSize]byte) }}

// close gives the pages up for reuse. A Tx returns only copies of their bytes.
func (s *snapshot) close() {
	for _, p := range s.seen {
		if len(p) == pageSize {
			sparePages.Put((*[pageSize]byte)(p))
		}
	}
	s.seen = nil
}

// start finds the newest commit.
func (s *snapshot) start(file *os.File) error {
	*s = snapshot{file: file, seen: map[uint64]page{}}
	errShort := fmt.Errorf("%w (it is cut short)", ErrCorrupt)
	if _, err := file.ReadAt(s.before[:], 0); errors.Is(err, io.EOF) {
		return errShort
	} else if err != nil {
		return fmt.Errorf("%w (%w)", ErrCorrupt, err)
	}
	meta := s.before.newest()
	if meta == nil {
		if err := s.checkCurrent(); err != nil {
			return err
		}
		return fmt.Errorf("%w (both meta pages fail their checks)", ErrCorrupt)
	}
	s.root, s.freelist, s.pages = native.Uint64(meta[rootAt:]), native.Uint64(meta[freelistAt:]), native.Uint64(meta[pagesAt:])
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if uint64(info.Size())/pageSize < s.pages {
		return errShort
	}
	_, err = s.page(s.root)
	return err
}

// newest returns the later of the meta pages that pass their checks, or nil.
func (m *metas) newest() (newest []byte) {
	for _, meta := range [][]byte{m[:metaSize], m[pageSize:]} {
		sum := fnv.New64a()
		_, _ = sum.Write(meta[magicAt:metaSumAt]) // it cannot fail
		known := native.Uint32(meta[magicAt:]) == metaMagic && native.Uint32(meta[versionAt:]) == metaVersion
		if !known || native.Uint64(meta[metaSumAt:]) != sum.Sum64() {
			continue
		}
		if newest == nil || native.Uint64(meta[commitAt:]) > native.Uint64(newest[commitAt:]) {
			newest = meta
		}
	}
	return newest
}

// checkCurrent vouches for everything that has been read from the file so far.
func (s *snapshot) checkCurrent() error {
	if _, err := s.file.ReadAt(s.now[:], 0); err != nil {
		return fmt.Errorf("%w (%w)", ErrCorrupt, err)
	}
	if s.now != s.before {
		s.overtaken = true
		return errOvertaken
	}
	return nil
}

func badPage(id uint64) error { return fmt.Errorf("%w (page %d is malformed)", ErrCorrupt, id) }

// read returns a page with the pages that it overflows into.
func (s *snapshot) read(id uint64) ([]byte, error) {
	if id >= s.pages {
		return nil, badPage(id)
	}
	data, err := s.readPages(id, 1)
	if err != nil {
		return nil, err
	}
	overflow := uint64(native.Uint32(data[12:]))
	if native.Uint64(data) != id || id+overflow >= s.pages {
		return nil, badPage(id)
	}
	if overflow == 0 {
		return data, nil
	}
	return s.readPages(id, overflow+1)
}

func (s *snapshot) readPages(first, count uint64) ([]byte, error) {
	var data []byte
	if count == 1 {
		data = sparePages.Get().(*[pageSize]byte)[:]
	} else {
		data = make([]byte, count*pageSize)
	}
	if _, err := s.file.ReadAt(data, int64(first)*pageSize); err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrCorrupt, err)
	}
	return data, s.checkCurrent()
}

// page returns a sound branch or leaf.
func (s *snapshot) page(id uint64) (page, error) {
	if p, ok := s.seen[id]; ok {
		return p, nil
	}
	data, err := s.read(id)
	if err != nil {
		return nil, err
	}
	if !page(data).isSound() {
		return nil, badPage(id)
	}
	s.seen[id] = data
	return data, nil
}

// leaves calls visit with the leaf of root's tree in which key belongs, and
// with the following ones for as long as it returns true.
func (s *snapshot) leaves(root uint64, key []byte, visit func(leaf page) bool) error {
	first, steps := true, uint64(0)
	var walk func(id uint64, depth int) (more bool, err error)
	walk = func(id uint64, depth int) (bool, error) {
		p, err := s.page(id)
		if err != nil {
			return false, err
		}
		if steps++; depth > maxDepth || steps > s.pages {
			return false, badPage(id)
		}
		if p.isLeaf() {
			first = false
			return visit(p), nil
		}
		start := 0
		if first {
			start = p.seek(key)
		}
		for i := start; i < p.count(); i++ {
			if more, err := walk(p.child(i), depth+1); !more || err != nil {
				return false, err
			}
		}
		return true, nil
	}
	_, err := walk(root, 0)
	return err
}

// leavesOf is leaves for the tree with the given name, which need not exist.
func (s *snapshot) leavesOf(name string, key []byte, visit func(leaf page) bool) error {
	var tree []byte
	err := s.leaves(s.root, []byte(name), func(leaf page) bool {
		if i := leaf.seek([]byte(name)); i < leaf.count() && string(leaf.key(i)) == name && leaf.holdsTree(i) {
			tree = leaf.value(i)
		}
		return false
	})
	if tree == nil || err != nil {
		return err
	}
	if root := native.Uint64(tree); root != 0 {
		return s.leaves(root, key, visit)
	}
	visit(tree[headerSize:]) // a small tree lies inside its parent's page
	return nil
}

func (s *snapshot) get(name string, key []byte) (value []byte, err error) {
	err = s.leavesOf(name, key, func(leaf page) bool {
		if i := leaf.seek(key); i < leaf.count() && bytes.Equal(leaf.key(i), key) {
			value = leaf.value(i)
		}
		return false
	})
	return value, err
}

func (s *snapshot) scan(name string, prefix, from []byte, limit int) (rows []Row, err error) {
	first := true
	err = s.leavesOf(name, from, func(leaf page) bool {
		start := 0
		if first {
			start, first = leaf.seek(from), false
		}
		if room := min(limit, 1<<10) - len(rows); len(rows) > 0 && room > 0 { // a list that goes on is likely to be long
			rows = slices.Grow(rows, room)
		}
		for i := start; i < leaf.count(); i++ {
			if !bytes.HasPrefix(leaf.key(i), prefix) {
				return false
			}
			if rows = append(rows, Row{leaf.key(i), leaf.value(i)}); len(rows) == limit {
				return false
			}
		}
		return true
	})
	return rows, err
}
