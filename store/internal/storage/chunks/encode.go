package chunks

import (
	"errors"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/sys/bufpool"
)

// Chunk is a chunk to encode.
type Chunk struct {
	Key  object.Key
	Raw  []byte
	Hint codec.Hint
}

// Alone appends the chunk's self-contained encoding to dst.
func (c Chunk) Alone(dst []byte) (pack.Header, []byte, error) {
	encoded, err := codec.Encode(dst, c.Key.ID, c.Raw, c.Hint)
	return pack.Header{Key: c.Key}, encoded, err
}

// Against appends the chunk's encoding to dst: as the delta d, which gives prediction, if that pays.
func (c Chunk) Against(dst []byte, d pack.Delta, prediction []byte) (pack.Header, []byte, error) {
	encoded, isDelta, err := codec.EncodeAgainst(dst, c.Key.ID, c.Raw, c.Hint, prediction)
	if !isDelta {
		d = pack.Delta{}
	}
	return pack.Header{Key: c.Key, Delta: d}, encoded, err
}

// EncodeAlone encodes a chunk of unknown type without a base.
func EncodeAlone(key object.Key, raw []byte) (pack.Header, []byte, error) {
	return Chunk{key, raw, codec.Guess(raw)}.Alone(nil)
}

// EncodeAgainst appends a chunk's encoding to dst. It is the delta d if its bases are sound and that pays.
func (r Reader) EncodeAgainst(dst []byte, c Chunk, d pack.Delta) (pack.Header, []byte, error) {
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	var prediction []byte
	d, err := r.Locate.withDepth(d)
	if err == nil {
		prediction, err = Predict(*space, d, len(c.Raw), r.LoadChecked)
	}
	if errors.Is(err, ErrDamaged) || err == nil && prediction == nil {
		return c.Alone(dst)
	} else if err != nil {
		return pack.Header{}, nil, err
	}
	return c.Against(dst, d, prediction)
}

// PredictStart fills dst with the start of what d predicts for a chunk of the given size.
// dst holds whole frames or the whole chunk.
func (r Reader) PredictStart(dst []byte, d pack.Delta, size int) (err error) {
	if d, err = r.Locate.withDepth(d); err != nil {
		return err
	}
	return r.predictFrames(dst, d, int64(size), 0, false)
}
