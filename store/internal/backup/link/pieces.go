package link

import (
	"context"
	"errors"
	"io/fs"
	"sync"

	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
)

// PieceSize is how much of a pack one request reads.
const PieceSize = 4 * parity.StripeSize

// Pieces returns how many a pack of the given size has.
func Pieces(size int64) int { return int((size + PieceSize - 1) / PieceSize) }

var pieces = sync.Pool{New: func() any { return new([PieceSize]byte) }}

// WithPiece lends use a buffer for piece i of a pack of the given size.
func WithPiece(size int64, i int, use func(piece []byte, offset int64) error) error {
	offset := int64(i) * PieceSize
	if size-offset < PieceSize/16 {
		return use(make([]byte, size-offset), offset)
	}
	buffer := pieces.Get().(*[PieceSize]byte)
	defer pieces.Put(buffer)
	return use(buffer[:min(PieceSize, size-offset)], offset)
}

// ReadParity returns that of a pack of the given size, or nil if the backup has none.
func (p *Place) ReadParity(ctx context.Context, name pack.Name, size int64) ([]byte, error) {
	blocks, err := p.Read(ctx, name.ParityPath(), parity.Size(size))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return blocks, err
}

// Correct checks whole stripes of a pack against blocks, its parity, and corrects both in place.
func Correct(name pack.Name, piece []byte, offset int64, blocks []byte) (health pack.Health) {
	for ; len(piece) > 0; offset += parity.StripeSize {
		at := parity.Place{File: name, Stripe: offset / parity.StripeSize}
		stripe := piece[:min(len(piece), parity.StripeSize)]
		if piece = piece[len(stripe):]; blocks == nil {
			health.Unprotected++
			continue
		}
		block := blocks[at.Stripe*parity.BlockSize:][:parity.BlockSize]
		switch corrected, outcome := parity.Correct(at, stripe, block); {
		case outcome.Lost || len(corrected) != len(stripe):
			health.Unprotected++
		case outcome.Faults > 0:
			health.Corrected += outcome.Faults
			copy(stripe, corrected)
			copy(block, parity.BlockOf(at, stripe))
		}
	}
	return health
}
