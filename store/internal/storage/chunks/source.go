package chunks

import (
	"slices"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
)

// BaseLoader appends the base of a delta to dst, which is empty.
type BaseLoader func(dst []byte, key object.Key) ([]byte, error)

// Source has what has been read of a delta's bases.
type Source struct {
	codec.Base
	space *[]byte
}

// Close ends the use of its bytes.
func (s Source) Close() {
	if s.space != nil {
		bufpool.Return(s.space)
	}
}

// newSource returns the source of a chunk of the given size, with no bytes yet. It starts with the first base.
func newSource(d pack.Delta, size int) Source {
	offset := int64(d.Index) * object.ChunkSize
	start, _ := d.Derivation.Extent(offset, size)
	return Source{Base: codec.Base{Derivation: d.Derivation, Offset: offset, SourceOffset: start - start%object.ChunkSize}}
}

// LoadSource loads the bases of a chunk of the given size. If they do not suit it, the result does not fit.
func LoadSource(d pack.Delta, size int, loadBase BaseLoader) (Source, error) {
	s, bases := newSource(d, size), d.Bases()
	s.space = bufpool.Borrow(len(bases) * object.ChunkSize)
	data := (*s.space)[:0]
	for i, id := range bases {
		raw, err := loadBase(data[len(data):], object.ChunkKey(id))
		if err != nil {
			s.Close()
			return Source{}, err
		}
		if len(data) != i*object.ChunkSize || !d.IsDerived() && len(raw) != size {
			return s, nil
		}
		data = append(data, raw...) // they are in place already, unless loadBase had its own
	}
	s.Source = data
	return s, nil
}

// sourceReader decodes a source as far as it is needed. A zero one has nothing.
// A source that falls short is no error here: it fails the checks of the frames that it predicts.
type sourceReader struct {
	codec.Base
	space  *[]byte
	reader Reader
	once   bool
	// bases has the chunks from the one at the end of Source on, and current reads that one.
	bases   []object.ID
	current *frameReader
	// end is where in the source the last frame ends that will be needed.
	end int64
}

// openSource prepares to read the frames that predict n bytes from start on, in a chunk of the given size.
func (r Reader) openSource(d pack.Delta, size, start, n int, once bool) (s sourceReader, err error) {
	if d.Derivation.Order == codec.Transposed && r.transposed != nil {
		s.Base, err = r.transposed.source(r, d, size, once)
		return s, err
	}
	s = sourceReader{Base: newSource(d, size).Base, reader: r.below(d.Depth), once: once}
	from, to := d.Derivation.Extent(s.Offset+int64(start), n)
	first := (from - s.SourceOffset) / object.ChunkSize
	if from < s.SourceOffset || from == to || first >= int64(len(d.Bases())) {
		return s, nil
	}
	s.bases, s.SourceOffset, s.end = d.Bases()[first:], from-from%codec.FrameSize, to
	if d.IsDerived() {
		s.end = (to + codec.FrameSize - 1) / codec.FrameSize * codec.FrameSize
	}
	room := s.end - s.SourceOffset
	if s.Order == codec.SameOrder {
		from, to := d.Derivation.Extent(s.Offset+int64(start), min(n, codec.FrameSize))
		room = min(room, to-from+3*codec.FrameSize)
	}
	s.space = bufpool.Borrow(int(room))
	s.Source = (*s.space)[:0]
	return s, nil
}

// cover has the source predict n bytes from start on, and forgets what only earlier ones needed.
func (s *sourceReader) cover(start, n int) error {
	if s.space == nil {
		return nil
	}
	from, to := s.Extent(s.Offset+int64(start), n)
	if data := s.Source; s.Order == codec.SameOrder {
		passed := min(max(0, from-s.SourceOffset), int64(len(data))) &^ 63 // which keeps vectors aligned
		s.Source, s.SourceOffset = data[:copy(data, data[passed:])], s.SourceOffset+passed
	}
	for at := s.SourceOffset + int64(len(s.Source)); at < min(to, s.end) && len(s.bases) > 0; {
		got, err := s.appendFrame(at)
		if err != nil {
			return err
		}
		if at += int64(got); got < codec.FrameSize {
			s.bases = nil
		} else if at%object.ChunkSize == 0 {
			s.current.close()
			s.current, s.bases = nil, s.bases[1:]
		}
	}
	return nil
}

// appendFrame decodes the frame at an offset of the source, and returns its size.
func (s *sourceReader) appendFrame(at int64) (n int, err error) {
	left := int(min(s.end-at, object.ChunkSize-at%object.ChunkSize))
	if s.current == nil {
		s.current, err = s.reader.openFrames(object.Piece{ID: s.bases[0]}, int(at%object.ChunkSize/codec.FrameSize), left, s.once)
		if err != nil {
			return 0, err
		}
	}
	data := slices.Grow(s.Source, min(left, codec.FrameSize))
	n, err = s.current.next(data[len(data):][:min(left, codec.FrameSize)])
	s.Source = data[:len(data)+n]
	return n, err
}

func (s *sourceReader) close() {
	s.current.close()
	Source{space: s.space}.Close()
}

// readSource reads all the frames that predict n bytes from start on, in a chunk of the given size.
func (r Reader) readSource(d pack.Delta, size, start, n int, once bool) (Source, error) {
	s, err := r.openSource(d, size, start, n, once)
	if err == nil {
		err = s.cover(start, n)
	}
	if err != nil {
		s.close()
		return Source{}, err
	}
	s.current.close()
	return Source{s.Base, s.space}, nil
}

// ReadSource reads what d predicts n bytes from, at start in a chunk of the given size.
// Unless d is derived they are whole frames, or end with the chunk.
func (r Reader) ReadSource(d pack.Delta, size, start, n int) (Source, error) {
	d, err := r.Locate.WithDepth(d)
	if err != nil {
		return Source{}, err
	}
	return r.readSource(d, size, start, n, false)
}
