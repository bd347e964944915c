package link

import (
	"context"
	"errors"
	"io/fs"

	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/parity"
)

const (
	// PieceSize is how much of a pack is asked for at once for a reader who waits.
	PieceSize = 4 * parity.StripeSize
	// RequestSize is how much otherwise. A server spends a third more on a byte in requests of PieceSize.
	RequestSize = 16 * parity.StripeSize
)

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
