package gc

import (
	"context"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/maintain/derive"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// deriveCopies does one round of finding better sources for quantized and converted tensors. It returns the bytes committed.
func (c *collector) deriveCopies(ctx context.Context) (written int64, err error) {
	if c.isReclaim && !c.hasLateSource && len(c.live.OnlyBases()) == 0 {
		return 0, nil
	}
	if !c.isReclaim {
		if err := c.addSigns(ctx); err != nil {
			return 0, err
		}
	}
	if c.live.copies.IsEmpty() {
		return 0, nil
	}
	round := derive.Round{Repo: c.repo, Live: c.live.Walk, Budget: c.roundBudget(), Transposes: !c.isReclaim}
	if written, err = c.inBatch(nil, func(b *batch.Batch) error { return round.Write(ctx, b, &c.live.copies) }); written == 0 || err != nil {
		return 0, err
	}
	var adopted int
	err = c.withoutWriters(func() (err error) {
		adopted, err = round.Adopt()
		return err
	})
	c.result.Reencoded += adopted
	return written, err
}

// allHaveSigns is the key of a memo, which spares later runs the reading of every tensor's header.
var allHaveSigns = object.ID(blake3.Sum256([]byte("every tensor has its signs")))

func (c *collector) addSigns(ctx context.Context) error {
	if known, err := c.repo.Indexed.Memo(allHaveSigns); known != nil || err != nil {
		return err
	}
	_, err := c.inBatch(nil, func(b *batch.Batch) error {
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
	return err
}
