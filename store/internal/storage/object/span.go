package object

import "math"

// ChunkSize is where a tensor's payload is cut, and the most that a chunk holds.
const ChunkSize = 1 << 20

// Piece is an object and the number of raw bytes that it stands for.
type Piece struct {
	ID   ID    `json:"id"`
	Size int64 `json:"size"`
}

// Span is a run of chunks: a tensor's payload, or bytes that lie between
// tensors. A tensor's ID is that of its span.
type Span []Piece

// Encode returns the span's encoding.
func (s Span) Encode() []byte {
	var e encoder
	e.pieces(s)
	return e
}

// DecodeSpan reverses Encode.
func DecodeSpan(encoding []byte) (Span, error) {
	d := decoder{rest: encoding}
	span := d.pieces(ChunkSize)
	return span, d.finish()
}

// Starts returns the offset of each piece, and then the total size.
func Starts(pieces []Piece) []int64 {
	starts := make([]int64, len(pieces)+1)
	for i, piece := range pieces {
		starts[i+1] = starts[i] + piece.Size
	}
	return starts
}

func (e *encoder) pieces(pieces []Piece) {
	e.number(int64(len(pieces)))
	for _, piece := range pieces {
		e.id(piece.ID)
		e.number(piece.Size)
	}
}

func (d *decoder) pieces(maxSize int64) []Piece {
	pieces := make([]Piece, d.count(len(ID{})+1))
	room := int64(math.MaxInt64)
	for i := range pieces {
		pieces[i] = Piece{d.id(), d.number()}
		if size := pieces[i].Size; size == 0 || size > min(maxSize, room) {
			d.fail()
		}
		room -= pieces[i].Size
	}
	return pieces
}
