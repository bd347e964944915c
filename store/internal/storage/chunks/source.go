package chunks

import (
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

// readSource reads only the frames that predict n bytes from start on, in a chunk of the given size.
func (r Reader) readSource(d pack.Delta, size, start, n int, once bool) (Source, error) {
	if d.Derivation.Order == codec.Transposed && r.transposed != nil {
		return r.transposed.source(r, d, size, once)
	}
	s, bases := newSource(d, size), d.Bases()
	from, to := d.Derivation.Extent(s.Offset+int64(start), n)
	if from == to {
		return s, nil
	}
	from, to = from-from%codec.FrameSize-s.SourceOffset, to-s.SourceOffset
	if d.IsDerived() {
		to = min((to+codec.FrameSize-1)/codec.FrameSize*codec.FrameSize, int64(len(bases))*object.ChunkSize)
	}
	if from < 0 || from >= to {
		return s, nil // a prediction that falls short fails the frames' checks
	}
	s.space, s.SourceOffset = bufpool.Borrow(int(to-from)), s.SourceOffset+from
	r = r.below(d.Depth)
	for at := from; at < to; {
		room := (*s.space)[at-from : min(to, at-at%object.ChunkSize+object.ChunkSize)-from]
		got, err := r.readFrames(room, object.Piece{ID: bases[at/object.ChunkSize]}, int(at%object.ChunkSize/codec.FrameSize), once)
		if err != nil {
			s.Close()
			return Source{}, err
		}
		at += int64(got)
		if s.Source = (*s.space)[:at-from]; got < len(room) {
			break
		}
	}
	return s, nil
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
