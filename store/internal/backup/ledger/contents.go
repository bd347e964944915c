package ledger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/pack"
)

// Record is one of a store's journal.
type Record struct {
	Number   uint64
	IsRollup bool
	Encoded  []byte
}

// Records returns the journal from its last rollup on. If some are damaged, it returns those
// before them with an error that is chunks.ErrDamaged, and how many of Whole they are of.
func (l *Ledger) Records(ctx context.Context) (records []Record, states int, err error) {
	parts, failures := make([][]Record, len(l.Whole)), make([]error, len(l.Whole))
	var requests errgroup.Group
	requests.SetLimit(Requests)
	for i, s := range l.Whole {
		requests.Go(func() error {
			if parts[i], failures[i] = l.recordsOf(ctx, s); errors.Is(failures[i], chunks.ErrDamaged) {
				return nil
			}
			return failures[i]
		})
	}
	if err := requests.Wait(); err != nil {
		return nil, 0, err
	}
	for i, part := range parts {
		if failures[i] != nil {
			return records, i, failures[i]
		}
		for _, record := range part {
			if record.IsRollup {
				records = nil
			}
			records = append(records, record)
		}
	}
	return records, len(parts), nil
}

func (l *Ledger) recordsOf(ctx context.Context, s State) (records []Record, err error) {
	data, err := l.place.Read(ctx, s.JournalPath(), s.Journal.Size)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(s.JournalPath())
	} else if err != nil {
		return nil, err
	}
	for len(data) > 0 {
		text, rest, _ := bytes.Cut(data, []byte("\n"))
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
		encoded := data[:len(data)-len(rest)]
		var head struct{ Number uint64 }
		_ = json.Unmarshal(text, &head) // Decode fails too
		record, err := journal.Decode(head.Number, encoded)
		if err != nil {
			return nil, damaged(s.JournalPath())
		}
		records, data = append(records, Record{record.Number, record.Rollup != nil, encoded}), rest
	}
	return records, nil
}

// Restart has the next state be a full one, as something that this one needs is damaged.
func (l *Ledger) Restart(damage error) { l.Damage = damage }

// ReadOutline returns nil for a pack that has none.
func (l *Ledger) ReadOutline(ctx context.Context, name pack.Name) ([]byte, error) {
	p := l.Packs[name]
	outline, err := l.place.Read(ctx, name.OutlinePath(), p.Outline)
	if errors.Is(err, fs.ErrNotExist) || err == nil && p.WithOutline(outline) != p {
		return nil, damaged(name.OutlinePath())
	}
	return outline, err
}
