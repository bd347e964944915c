package mirror

import (
	"tensorfs/store/internal/codec"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
)

// sampleSize is how much of a chunk decides what kind of values it has.
const sampleSize = 32 << 10

// Recode appends an encoding of a chunk that a remote can hold. It is a delta
// if base, which has the ID baseID, is of the same size and that pays.
func Recode(dst []byte, key object.Key, raw []byte, baseID object.ID, base []byte) (pack.Header, []byte, error) {
	header := pack.Header{Key: key}
	hint, err := guessHint(raw)
	if err != nil {
		return header, nil, err
	}
	if len(base) != len(raw) {
		encoded, err := codec.Encode(dst, key.ID, raw, hint)
		return header, encoded, err
	}
	encoded, isDelta, err := codec.EncodeAgainst(dst, key.ID, raw, hint, base)
	if isDelta {
		header.Base = baseID
	}
	return header, encoded, err
}

// guessHint returns the hint that suits a sample best, since a chunk does not say what it holds.
func guessHint(raw []byte) (best codec.Hint, err error) {
	start := max(0, len(raw)-sampleSize) / 2 &^ 7
	sample := raw[start:min(len(raw), start+sampleSize)]
	var encoded []byte
	var smallest int
	for i, hint := range []codec.Hint{codec.BF16, codec.F16, codec.F32, codec.F64, codec.Ints, codec.Bytes} {
		if encoded, err = codec.Encode(encoded[:0], object.ID{}, sample, hint); err != nil {
			return best, err
		}
		if i == 0 || len(encoded) < smallest {
			best, smallest = hint, len(encoded)
		}
	}
	return best, nil
}
