package blobs

import (
	"errors"

	"tensorfs/store/internal/buffer"
	"tensorfs/store/internal/codec"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/pack"
)

// The rule: a delta has one base, which is a chunk of its own size and no delta.

// MaxDepth is the greatest Depth.
const MaxDepth = 1

// Depth is how many other copies must be decoded before the one at location.
// Writing the shallower copies first puts every base before its deltas.
func Depth(location pack.Location) int {
	if location.IsDelta() {
		return 1
	}
	return 0
}

// IsFormat1 reports whether the copy at location has an encoding that format 1 knows.
func IsFormat1(pack.Location) bool { return true }

// CanBeBase reports whether deltas may lean on the copy at location.
func CanBeBase(location pack.Location) bool { return !location.IsZero() && Depth(location) < MaxDepth }

// BaseOf returns the chunk that the copy at location leans on, if any.
func BaseOf(location pack.Location) (base object.Key, isDelta bool) {
	return object.ChunkKey(location.Base), location.IsDelta()
}

// basePiece returns the base of a chunk that is stored at location as a delta.
func basePiece(chunk object.Piece, location pack.Location) object.Piece {
	return object.Piece{ID: location.Base, Size: chunk.Size}
}

var errNoBase = errors.New("its self-contained form is missing")

// Bases finds only the copies that can be a base. That is what ends every chain.
func (locate Locator) Bases() Locator {
	return func(key object.Key) (Place, error) {
		at, err := locate(key)
		if err == nil && !CanBeBase(at.Location) {
			return at, Damaged(key, errNoBase)
		}
		return at, err
	}
}

// Chain returns the copies that it takes to decode key: its own last, and each base before its delta.
func (locate Locator) Chain(key object.Key) ([]pack.Entry, error) {
	at, err := locate(key)
	if err != nil {
		return nil, err
	}
	var chain []pack.Entry
	if base, isDelta := BaseOf(at.Location); isDelta {
		if chain, err = locate.Bases().Chain(base); err != nil {
			return nil, err
		}
	}
	return append(chain, pack.NewEntry(key, at.Location)), nil
}

// Has reports whether locate finds all that it takes to decode key.
func (locate Locator) Has(key object.Key) (bool, error) {
	_, err := locate.Chain(key)
	if errors.Is(err, ErrDamaged) {
		return false, nil
	}
	return err == nil, err
}

// Encode appends a chunk's encoding to dst. It is a delta if similar, which may
// be zero, leads to a sound base and that pays.
func (r Reader) Encode(dst []byte, key object.Key, raw []byte, hint codec.Hint, similar object.ID) (pack.Header, []byte, error) {
	header := pack.Header{Key: key}
	base := buffer.Borrow(len(raw))
	defer buffer.Return(base)
	baseID, err := r.readBase(*base, similar)
	if err != nil {
		return header, nil, err
	}
	if baseID.IsZero() {
		encoded, err := codec.Encode(dst, key.ID, raw, hint)
		return header, encoded, err
	}
	encoded, isDelta, err := codec.EncodeAgainst(dst, key.ID, raw, hint, *base)
	if isDelta {
		header.Base = baseID
	}
	return header, encoded, err
}

// readBase fills dst with the chunk similar or, if that cannot be a base, with
// its base. It returns the ID of what it read, or a zero one if nothing fits.
func (r Reader) readBase(dst []byte, similar object.ID) (object.ID, error) {
	if similar.IsZero() {
		return object.ID{}, nil
	}
	key := object.ChunkKey(similar)
	at, err := r.Locate(key)
	if err != nil {
		return object.ID{}, unlessDamaged(err)
	}
	if !CanBeBase(at.Location) {
		key, _ = BaseOf(at.Location)
	}
	base, err := r.Bases().LoadChecked(dst[:0], key)
	if err != nil || len(base) != len(dst) {
		return object.ID{}, unlessDamaged(err)
	}
	return key.ID, nil
}

func unlessDamaged(err error) error {
	if errors.Is(err, ErrDamaged) {
		return nil
	}
	return err
}

// EncodeAlone encodes a chunk of unknown type without a base, as well as any hint does.
func EncodeAlone(key object.Key, raw []byte) (pack.Header, []byte, error) {
	var smallest []byte
	for _, hint := range []codec.Hint{codec.BF16, codec.F16, codec.F32, codec.Ints} {
		encoded, err := codec.Encode(nil, key.ID, raw, hint)
		if err != nil {
			return pack.Header{}, nil, err
		}
		if smallest == nil || len(encoded) < len(smallest) {
			smallest = encoded
		}
	}
	return pack.Header{Key: key}, smallest, nil
}
