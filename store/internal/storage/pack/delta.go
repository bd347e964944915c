package pack

import (
	"slices"

	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// MaxBases is the most chunks that one may depend on.
const MaxBases = 16

// Delta says what a chunk was encoded against. It is zero for an object that stands alone.
// Package chunks has the rules for it.
type Delta struct {
	// Base is the first of the chunks that predict this one, and more has the IDs of those that follow it in their tensor.
	Base object.ID
	more string
	// Depth is greater than that of any base.
	Depth uint8
	// Derivation turns the bases into the prediction.
	Derivation codec.Derivation
	// Index is the chunk's number in its tensor, or the least one that is derived in the same way.
	Index uint32
	// BaseSize is set for a cast that widens, whose encoding has it.
	BaseSize uint32
}

// IsDelta reports whether the object needs a base to decode.
func (d Delta) IsDelta() bool { return !d.Base.IsZero() }

// IsDerived reports whether it needs more than a similar chunk as it is.
func (d Delta) IsDerived() bool { return !d.Derivation.IsZero() }

const idSize = len(object.ID{})

// Bases returns Base and those that follow it.
func (d Delta) Bases() []object.ID {
	if !d.IsDelta() {
		return nil
	}
	bases := []object.ID{d.Base}
	for id := range slices.Chunk([]byte(d.more), idSize) {
		bases = append(bases, object.ID(id))
	}
	return bases
}

// WithBases returns d with other bases, of which there are from 1 to MaxBases.
func (d Delta) WithBases(bases ...object.ID) Delta {
	var more []byte
	for _, id := range bases[1:] {
		more = append(more, id[:]...)
	}
	d.Base, d.more = bases[0], string(more)
	return d
}

const (
	// anyDerivation takes the place of a cast in the long form, which has longForm bytes and then the further bases.
	anyDerivation = 0xff
	longForm      = idSize + 2 + 4 + 3*4
	maxDelta      = longForm + (MaxBases-1)*idSize

	halfChunk = object.ChunkSize / 2
)

func (d Delta) appendTo(data []byte) []byte {
	if !d.IsDelta() {
		return data
	}
	data = append(data, d.Base[:]...)
	how := d.Derivation
	switch cast, isCast := how.Cast(); {
	case how.IsZero() && d.Depth <= 1:
		return data
	case isCast && how.Widens():
		return le.AppendUint32(le.AppendUint32(append(data, d.Depth, byte(cast)), d.Index*halfChunk), d.BaseSize)
	case isCast:
		return append(append(data, d.Depth, byte(cast)), d.more...)
	}
	var truncates byte
	if how.Truncates {
		truncates = 1
	}
	data = append(data, d.Depth, anyDerivation, byte(how.From), byte(how.To), truncates, byte(how.Order))
	data = le.AppendUint32(le.AppendUint32(le.AppendUint32(data, how.Rows), how.Columns), d.Index)
	return append(data, d.more...)
}

// decodeDelta reverses appendTo.
func decodeDelta(data []byte) (d Delta, ok bool) {
	switch {
	case len(data) == 0:
		return Delta{}, true
	case len(data) == idSize:
		return Delta{Base: object.ID(data), Depth: 1}, true
	case len(data) < idSize+2:
		return Delta{}, false
	}
	d.Base, d.Depth = object.ID(data), data[idSize]
	switch cast, rest := codec.Cast(data[idSize+1]), data[idSize+2:]; {
	case cast == anyDerivation && len(data) >= longForm:
		d.Derivation = codec.Derivation{
			From: codec.Hint(rest[0]), To: codec.Hint(rest[1]), Truncates: rest[2] != 0, Order: codec.Order(rest[3]),
			Rows: le.Uint32(rest[4:]), Columns: le.Uint32(rest[8:]),
		}
		d.Index, d.more = le.Uint32(rest[12:]), string(data[longForm:])
		_, isCast := d.Derivation.Cast()
		ok = !isCast && d.Derivation.IsValid() && len(data) <= maxDelta && len(d.more)%idSize == 0
	case cast.Widens() && len(rest) == 8:
		d.Derivation, d.Index, d.BaseSize = cast.Derivation(), le.Uint32(rest)/halfChunk, le.Uint32(rest[4:])
		ok = d.Index <= 1 && d.BaseSize <= object.ChunkSize
	case cast.IsValid():
		d.Derivation, d.more = cast.Derivation(), string(rest)
		ok = len(rest) == 0 && !cast.Widens() || len(rest) == idSize && d.Derivation.Narrows()
	}
	return d, ok && d.Depth > 0
}
