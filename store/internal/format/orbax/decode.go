package orbax

import (
	"bufio"
	"fmt"
	"io"
	"path"
	"slices"
	"sync/atomic"

	"tensorfs/store/internal/format"
)

func decode(w io.Writer, dir format.Dir, rootFile string, t format.Tensor) error {
	s := newFiles(dir)
	defer s.close()
	find := s.under(path.Dir(rootFile))
	if path.Base(rootFile) == manifestFile {
		tree, err := cachedTree(s, rootFile)
		if err != nil {
			return err
		}
		find = tree.find
	}
	a, err := readArray(s, find, t.Name)
	switch {
	case err != nil:
		return err
	case a == nil || a.dtype != t.DType || !slices.Equal(a.shape, t.Shape):
		return fmt.Errorf("%s has no array %q of %s %v", rootFile, t.Name, t.DType, t.Shape)
	case a.undecodable != "":
		return fmt.Errorf("%s: %q %s", rootFile, t.Name, a.undecodable)
	case a.size == 0:
		return nil
	}
	found, err := a.locate(s, find)
	if err != nil {
		return err
	}
	streams := newStreams(s, a, found.stored)
	defer streams.close()
	out := bufio.NewWriterSize(w, int(min(a.size, 256<<10)))
	if err := newAssembler(a, streams, out).write(0, 0, 0); err != nil {
		return err
	}
	return out.Flush()
}

// lastTree spares reading a tree again for each of its arrays, which would take
// quadratic time: Orbax puts all keys in one node. A tree is identified by its
// manifest, which holds a random ID, and by its root's checksum.
var lastTree atomic.Pointer[knownTree]

type knownTree struct {
	id   treeID
	tree tree
}

type treeID struct{ path, manifest, rootChecksum string }

func cachedTree(s *files, path string) (tree, error) {
	reader, err := openTree(s, path)
	if err != nil || reader.root().size < checksumSize {
		return nil, err
	}
	root := reader.root()
	checksum, err := s.read(root.slice(root.size-checksumSize, checksumSize))
	if err != nil {
		return nil, err
	}
	manifest, err := s.text(path)
	if err != nil {
		return nil, err
	}
	id := treeID{path, string(manifest), string(checksum)}
	if last := lastTree.Load(); last != nil && last.id == id {
		return last.tree, nil
	}
	tree, err := reader.read()
	if err == nil {
		lastTree.Store(&knownTree{id, tree})
	}
	return tree, err
}

// An assembler writes an array in row-major order. That order visits the bytes of
// each chunk from first to last, so a chunk can be a stream.
type assembler struct {
	// The last dimension counts bytes, and takes in all that no chunk divides.
	shape, chunk []int64
	grid         grid

	streams *streams
	live    map[int64]*liveChunk
	out     *bufio.Writer
}

type liveChunk struct {
	stream
	// left counts the bytes not yet written. A chunk at the array's edge has padding besides.
	left int64
}

func newAssembler(a *array, streams *streams, out *bufio.Writer) *assembler {
	width := []int64{a.dtype.Width()}
	shape, chunk := slices.Concat(a.shape, width), slices.Concat(a.chunk, width)
	for d := len(shape) - 1; d > 0 && shape[d] == chunk[d]; d-- {
		shape[d-1] *= shape[d]
		chunk[d-1] *= chunk[d]
		shape, chunk = shape[:d], chunk[:d]
	}
	return &assembler{shape, chunk, tiling(shape, chunk), streams, map[int64]*liveChunk{}, out}
}

// write emits dimension d and those within. The outer ones have chosen the
// leading digits of a chunk's number and of an offset in that chunk.
func (a *assembler) write(d int, number, offset int64) error {
	number, offset = number*a.grid[d], offset*a.chunk[d]
	if d == len(a.shape)-1 {
		for i := range a.grid[d] {
			if err := a.copyRun(number+i, offset, a.extent(d, i)); err != nil {
				return err
			}
		}
		return nil
	}
	for i := range a.shape[d] {
		if err := a.write(d+1, number+i/a.chunk[d], offset+i%a.chunk[d]); err != nil {
			return err
		}
	}
	return nil
}

// extent is how much of the array the ith chunk along d covers.
func (a *assembler) extent(d int, i int64) int64 {
	return min(a.chunk[d], a.shape[d]-i*a.chunk[d])
}

func (a *assembler) copyRun(number, offset, size int64) error {
	chunk := a.live[number]
	if chunk == nil {
		stream, err := a.streams.open(number)
		if err != nil {
			return err
		}
		chunk = &liveChunk{stream, 1}
		for d, rest := len(a.grid)-1, number; d >= 0; d, rest = d-1, rest/a.grid[d] {
			chunk.left *= a.extent(d, rest%a.grid[d])
		}
		a.live[number] = chunk
	}
	if err := chunk.copy(a.out, offset, size); err != nil {
		return err
	}
	if chunk.left -= size; chunk.left > 0 {
		return nil
	}
	delete(a.live, number)
	return chunk.finish()
}
