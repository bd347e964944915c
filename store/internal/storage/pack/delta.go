package pack

import (
	"tensorfs/store/internal/storage/codec"
	"tensorfs/store/internal/storage/object"
)

// Delta says what a chunk was encoded against. It is zero for an object that stands alone.
// Package chunks has the rules for it.
type Delta struct {
	// Base is the chunk that predicts this one. Second follows it where a cast needs more than a chunk.
	Base, Second object.ID
	// Depth is greater than that of any base.
	Depth uint8
	// Cast turns the bases into the prediction.
	Cast codec.Cast
	// For a cast that widens, Skip is where in the base it starts, and BaseSize is the base's size.
	Skip, BaseSize uint32
}

// IsDelta reports whether the object needs a base to decode.
func (d Delta) IsDelta() bool { return !d.Base.IsZero() }

const idSize = len(object.ID{})

func (d Delta) appendTo(data []byte) []byte {
	if !d.IsDelta() {
		return data
	}
	data = append(data, d.Base[:]...)
	if d.Depth <= 1 && d.Cast == codec.NoCast { // the short form
		return data
	}
	data = append(data, d.Depth, byte(d.Cast))
	if d.Cast.Widens() {
		return le.AppendUint32(le.AppendUint32(data, d.Skip), d.BaseSize)
	}
	if !d.Second.IsZero() {
		return append(data, d.Second[:]...)
	}
	return data
}

// decodeDelta reverses appendTo.
func decodeDelta(data []byte) (d Delta, ok bool) {
	switch len(data) {
	case 0:
		return Delta{}, true
	case idSize:
		return Delta{Base: object.ID(data), Depth: 1}, true
	case idSize + 2:
	case idSize + 2 + 8:
		d.Skip, d.BaseSize = le.Uint32(data[idSize+2:]), le.Uint32(data[idSize+6:])
	case idSize + 2 + idSize:
		d.Second = object.ID(data[idSize+2:])
	default:
		return Delta{}, false
	}
	d.Base, d.Depth, d.Cast = object.ID(data), data[idSize], codec.Cast(data[idSize+1])
	return d, d.Depth > 0 && d.Cast.IsValid() && d.BaseSize <= object.ChunkSize
}
