package batch

import (
	"errors"
	"slices"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/bufpool"
)

// copyState is what the store has of an object that is about to be written.
type copyState int

const (
	absent copyState = iota
	sound
	// needsFullCopy is an object that is damaged, evicted, or too deep for the deltas
	// that depend on it. The cure for each is a copy that is no delta.
	needsFullCopy
)

// examine reads the held copy of raw rather than trust the index, since users
// delete originals once add succeeds. That is also what heals.
func (b *Batch) examine(key object.Key, raw []byte) (copyState, error) {
	held, err := b.index().Copy(key)
	if err != nil {
		return absent, err
	}
	if fails, err := b.isUnusableAsBase(key, held); fails || err != nil {
		return needsFullCopy, err
	}
	if held.Location.IsZero() {
		return absent, nil
	}
	at := chunks.PlaceOf(held.Location)
	reader := b.Reader()
	reader.OnlyWholePacks = true
	err = reader.Compare(key, at, raw)
	if errors.Is(err, chunks.ErrEvicted) {
		return needsFullCopy, nil
	}
	if errors.Is(err, chunks.ErrDamaged) && b.mend(key, at, raw) {
		return sound, nil
	}
	switch {
	case err == nil:
		return sound, nil
	case !errors.Is(err, chunks.ErrDamaged):
		return absent, err
	case !errors.Is(err, chunks.ErrAbsent): // a dead delta may outlast its base
		b.Healed.Add(1)
	}
	return needsFullCopy, nil
}

// isUnusableAsBase reports whether other chunks depend on key, and the held copy is missing or too deep for them.
func (b *Batch) isUnusableAsBase(key object.Key, held tables.Copy) (bool, error) {
	if !held.HasDeltas || !held.Location.IsZero() && !held.Location.IsDelta() {
		return false, nil
	}
	dependents, err := chunks.Dependents(b.index(), key, 0)
	return slices.ContainsFunc(dependents, func(d pack.Entry) bool {
		return held.Location.IsZero() || d.Depth <= held.Location.Depth
	}), err
}

// mend reports whether parity has cured the held copy of raw. If it has not, a new copy will.
func (b *Batch) mend(key object.Key, at chunks.Place, raw []byte) bool {
	b.mending.Lock()
	defer b.mending.Unlock()
	reader := b.Reader().Correcting()
	if reader.Compare(key, at, raw) != nil {
		return false
	}
	if b.rehearsal != nil {
		b.Healed.Add(1)
		return true
	}
	for name, health := range reader.Scrubber.Found() {
		if health.Corrected > 0 && pack.Mend(b.repo.Disk, b.staging.Dir, name) != nil {
			return false
		}
	}
	b.files.Close() // they have the pack as it was
	if b.Reader().Compare(key, at, raw) != nil {
		return false
	}
	b.Healed.Add(1)
	return true
}

// claimAndExamine reports an object as sound if another goroutine has claimed it.
func (b *Batch) claimAndExamine(key object.Key, raw []byte) (copyState, error) {
	if !b.claim(key) {
		return sound, nil
	}
	return b.examine(key, raw)
}

// PutChunk stores raw, which is no tensor's, unless it is held.
func (b *Batch) PutChunk(raw []byte) (object.ID, error) {
	return b.PutTensorChunk(raw, codec.Bytes, 0, NothingSimilar)
}

// PutTensorChunk is PutChunk for the bytes at offset in a tensor. If need be it asks
// findSimilar for what may predict them: a chunk of their type, the source of a derivation, or nothing.
func (b *Batch) PutTensorChunk(raw []byte, hint codec.Hint, offset int64, findSimilar func() (pack.Delta, error)) (object.ID, error) {
	key := object.KeyOf(object.KindChunk, raw)
	return key.ID, b.putting(func() error {
		state, err := b.claimAndExamine(key, raw)
		if err != nil {
			return err
		}
		if state == sound {
			b.Held.Add(int64(len(raw)))
			return nil
		}
		var similar pack.Delta
		if state == absent {
			if similar, err = findSimilar(); err != nil {
				return err
			}
		}
		space := bufpool.Borrow(0)
		defer bufpool.Return(space)
		header, encoded, err := b.encode(*space, chunks.Chunk{Key: key, Raw: raw, Hint: hint, Offset: offset}, similar)
		if err != nil {
			return err
		}
		return b.Write(header, encoded)
	})
}

// NothingSimilar is the findSimilar of bytes that are no tensor.
func NothingSimilar() (pack.Delta, error) { return pack.Delta{}, nil }

func (b *Batch) encode(dst []byte, chunk chunks.Chunk, similar pack.Delta) (pack.Header, []byte, error) {
	switch {
	case !similar.IsDelta():
		return chunk.Alone(dst)
	case similar.IsDerived():
		return b.Reader().EncodeAgainst(dst, chunk, similar)
	}
	return b.Reader().EncodeNear(dst, chunk, object.ChunkKey(similar.Base), b.index())
}

// PutObject stores a span, snapshot or layout unless it is held.
func (b *Batch) PutObject(kind object.Kind, encoding []byte, sketch []uint64) (object.ID, error) {
	key := object.KeyOf(kind, encoding)
	return key.ID, b.putting(func() error {
		if state, err := b.claimAndExamine(key, encoding); state == sound || err != nil {
			return err
		}
		encoded, err := codec.Encode(nil, key.ID, encoding, codec.Bytes)
		if err != nil {
			return err
		}
		if b.rehearsal != nil {
			b.rehearsal.small.Store(key, encoding)
		}
		return b.Write(pack.Header{Key: key, Sketch: sketch}, encoded)
	})
}

// PutEncoded stores an object that comes from another store's pack, as it came.
// If it does not decode to its ID that is ErrDamaged, and the batch can go on.
func (b *Batch) PutEncoded(entry pack.Entry, encoded []byte) error {
	space := bufpool.Borrow(0)
	defer bufpool.Return(space)
	var damage error
	if err := b.putting(func() error {
		var raw []byte
		raw, damage = b.Reader().Decode(*space, entry, encoded)
		if damage != nil {
			return nil
		}
		return b.writeFetched(entry, encoded, raw)
	}); err != nil {
		return err
	}
	return damage
}

func (b *Batch) writeFetched(entry pack.Entry, encoded, raw []byte) error {
	b.claim(entry.Key)
	if !entry.Location.IsDelta() {
		return b.Write(entry.Header, encoded)
	}
	state, err := b.examine(entry.Key, raw)
	if err != nil {
		return err
	}
	header := entry.Header
	if state == needsFullCopy {
		if header, encoded, err = chunks.Known(entry.Key, raw, entry.Delta).Alone(nil); err != nil {
			return err
		}
	}
	return b.Write(header, encoded)
}
