package chunks

import (
	"slices"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
)

// BaseLoader appends the base of a delta to dst.
type BaseLoader func(dst []byte, key object.Key) ([]byte, error)

// Predict appends to dst what d predicts for a chunk of the given size, or returns nil if its bases do not fit that.
func Predict(dst []byte, d pack.Delta, size int, loadBase BaseLoader) (_ []byte, err error) {
	if d.Cast == codec.NoCast {
		if dst, err = loadBase(dst, object.ChunkKey(d.Base)); err != nil || len(dst) != size {
			return nil, err
		}
		return dst, nil
	}
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	dst = slices.Grow(dst, size)[:size]
	rest, skip := dst, int64(d.Skip)
	for _, base := range basePieces(d, int64(size)) {
		source, err := loadBase(*space, object.ChunkKey(base.ID))
		if err != nil || int64(len(source)) != base.Size || skip > base.Size {
			return nil, err
		}
		rest = rest[d.Cast.Apply(rest, source[skip:]):]
	}
	if len(rest) > 0 {
		return nil, nil
	}
	return dst, nil
}

// decode appends an object's bytes to dst. Each frame is checked against its CRC.
func decode(dst []byte, key object.Key, at Place, encoded []byte, loadBase BaseLoader) (_ []byte, err error) {
	var prediction []byte
	if at.IsDelta() {
		table, err := codec.ParseTable(encoded)
		if err != nil || table.Size > object.ChunkSize {
			return nil, mismatch(key, at)
		}
		space := bufpool.Borrow(0)
		defer bufpool.Return(space)
		if prediction, err = Predict(*space, at.Delta, table.Size, loadBase); err != nil {
			return nil, err
		}
	}
	if dst, err = codec.Decode(dst, key.ID, encoded, prediction); err != nil {
		return nil, mismatch(key, at)
	}
	return dst, nil
}

// Decode appends to dst the bytes of an encoding that came from at, checked against its ID.
func Decode(dst []byte, key object.Key, at Place, encoded []byte, loadBase BaseLoader) ([]byte, error) {
	// What comes from a remote must not claim more memory than its kind can need.
	table, err := codec.ParseTable(encoded)
	if err != nil || key.Kind == object.KindChunk && table.Size > object.ChunkSize {
		return nil, mismatch(key, at)
	}
	dst, err = decode(dst, key, at, encoded, loadBase)
	if err == nil && object.KeyOf(key.Kind, dst) != key {
		return nil, mismatch(key, at)
	}
	return dst, err
}

// Loader returns an object's bytes, checked against its ID.
type Loader func(object.Key) ([]byte, error)

// Span loads and parses a span.
func (load Loader) Span(id object.ID) (object.Span, error) {
	return parse(load, object.SpanKey(id), object.DecodeSpan)
}

// Snapshot loads and parses a snapshot.
func (load Loader) Snapshot(id object.ID) (object.Snapshot, error) {
	return parse(load, object.SnapshotKey(id), object.DecodeSnapshot)
}

// Layout loads and parses a layout.
func (load Loader) Layout(id object.ID) (*object.Layout, error) {
	return parse(load, object.LayoutKey(id), object.DecodeLayout)
}

func parse[T any](load Loader, key object.Key, decode func([]byte) (T, error)) (value T, err error) {
	encoding, err := load(key)
	if err != nil {
		return value, err
	}
	if value, err = decode(encoding); err != nil {
		return value, Damaged(key, err)
	}
	return value, nil
}
