package gc

import (
	"context"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/maintain/derive"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// deriveCopies does one round of finding better sources for quantized and converted tensors. It returns the bytes committed.
func (c *collector) deriveCopies(ctx context.Context) (written int64, err error) {
	if c.isReclaim && !c.hasLateSource && c.live.OnlyBaseBytes() == 0 {
		return 0, nil
	}
	if !c.isReclaim {
		if written, err := c.addSigns(ctx); written > 0 || err != nil {
			return written, err
		}
	}
	if c.live.copies.IsEmpty() {
		return 0, nil
	}
	b, err := batch.BeginLocked(c.repo)
	if err != nil {
		return 0, err
	}
	defer b.Close()
	round := derive.Round{Repo: c.repo, Live: c.live.Walk, Budget: c.roundBudget(), Transposes: !c.isReclaim, Unfinished: c.unfinished}
	if err := round.Write(ctx, b, &c.live.copies); round.Count() == 0 || err != nil {
		return 0, err
	}
	c.unfinished = round.Unfinished
	err = c.withoutWriters(func() error {
		if isSafe, err := round.MayCommit(); !isSafe || err != nil { // the next gc tries again
			return err
		}
		if written, err = c.commit(b, func(record *journal.Record) { record.Deepens = true }); err == nil {
			c.result.Reencoded += round.Count()
		}
		return err
	})
	return written, err
}

// allHaveSigns is the key of a memo, which spares later runs the reading of every tensor's header.
var allHaveSigns = object.ID(blake3.Sum256([]byte("every tensor has its signs")))

// addSigns returns the bytes committed.
func (c *collector) addSigns(ctx context.Context) (written int64, err error) {
	if known, err := c.repo.Indexed.Memo(allHaveSigns); known != nil || err != nil {
		return 0, err
	}
	written, err = c.inBatch(nil, func(b *batch.Batch) error {
		for entry, err := range c.repo.Indexed.Objects(object.KindLayout, nil) {
			if err != nil {
				return err
			}
			if !c.live.HasCopy(entry.Location) {
				continue
			}
			layout, err := chunks.Loader(b.Reader().Load).Layout(entry.Key.ID)
			if err == nil {
				err = derive.AddSigns(ctx, b, layout)
			}
			if err != nil && !chunks.IsLost(err) {
				return err
			}
		}
		return nil
	})
	if err == nil {
		c.repo.SetMemo(allHaveSigns, []byte{1})
	}
	return written, err
}
