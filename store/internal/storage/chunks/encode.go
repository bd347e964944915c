package chunks

import (
	"errors"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// Chunk is a chunk to encode.
type Chunk struct {
	Key  object.Key
	Raw  []byte
	Hint codec.Hint
	// Offset is where it lies in its tensor, which matters to blocks.
	Offset int64
}

// Alone appends the chunk's self-contained encoding to dst.
func (c Chunk) Alone(dst []byte) (pack.Header, []byte, error) {
	encoded, err := codec.EncodeAt(dst, c.Key.ID, c.Raw, c.Hint, c.Offset)
	return pack.Header{Key: c.Key}, encoded, err
}

// Against appends the chunk's encoding to dst: as the delta d, whose bases are in base, if they fit and that pays.
func (c Chunk) Against(dst []byte, d pack.Delta, base codec.Base) (pack.Header, []byte, error) {
	if !base.Fits(len(c.Raw)) {
		return c.Alone(dst)
	}
	if base.IsZero() { // it stands at the same place
		base.Offset, base.SourceOffset = c.Offset, c.Offset
	}
	encoded, isDelta, err := codec.EncodeAgainst(dst, c.Key.ID, c.Raw, c.Hint, base)
	if !isDelta {
		d = pack.Delta{}
	}
	return pack.Header{Key: c.Key, Delta: d}, encoded, err
}

// Known returns a chunk with what its old encoding tells of it, and a guess at the rest.
func Known(key object.Key, raw []byte, old pack.Delta) Chunk {
	if old.Derivation.To.IsQuantized() {
		return Chunk{key, raw, old.Derivation.To, int64(old.Index) * object.ChunkSize}
	}
	return Chunk{Key: key, Raw: raw, Hint: codec.Guess(raw)}
}

// EncodeAgainst appends a chunk's encoding to dst. It is the delta d if its bases are sound and that pays.
func (r Reader) EncodeAgainst(dst []byte, c Chunk, d pack.Delta) (pack.Header, []byte, error) {
	var source Source
	d, err := r.Locate.WithDepth(d)
	if err == nil {
		source, err = LoadSource(d, len(c.Raw), r.LoadChecked)
	}
	if errors.Is(err, ErrDamaged) {
		return c.Alone(dst)
	} else if err != nil {
		return pack.Header{}, nil, err
	}
	defer source.Close()
	return c.Against(dst, d, source.Base)
}
