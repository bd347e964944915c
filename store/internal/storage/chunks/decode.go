package chunks

import (
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// decode appends an object's bytes to dst. Each frame is checked against its CRC.
func decode(dst []byte, key object.Key, at Place, encoded []byte, loadBase BaseLoader) (_ []byte, err error) {
	var source Source
	if at.IsDelta() {
		table, err := codec.ParseTable(encoded)
		if err != nil || table.Size > object.ChunkSize {
			return nil, mismatch(key, at)
		}
		if source, err = LoadSource(at.Delta, table.Size, loadBase); err != nil {
			return nil, err
		}
		defer source.Close()
	}
	if dst, err = codec.Decode(dst, key.ID, encoded, source.Base); err != nil {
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
