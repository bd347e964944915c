//go:build linux

package trash

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/model/warm"
	"tensorfs/store/internal/storage/repo"
)

// TendWarm is warm.Tend, with the room that old versions leave.
func TendWarm(ctx context.Context, r *repo.Repo, loads <-chan read.Load, log *slog.Logger) {
	warm.Tend(ctx, r, loads, New(r.Until(ctx)).heldByAll, log)
}

// heldByAll is a warm.Held. It is for a Trash that drops nothing.
func (t *Trash) heldByAll(limit int64) (int64, error) {
	if err := t.refresh(t.repo, nil); err != nil {
		return 0, err
	}
	isMeasured := len(t.old) == len(t.measured) && !slices.ContainsFunc(t.old, func(o history.Old) bool { return !t.measured[o.Layout] })
	if bound := t.bound(nil); bound <= limit || isMeasured {
		return bound, nil
	}
	const patience = 5 * time.Second // the disk may be filling
	ctx, cancel := context.WithTimeout(t.repo.Context(), patience)
	defer cancel()
	r := t.repo.Until(ctx)
	_ = r.WithoutGC(func() error { // the bound still holds
		_, _, held, err := t.measure(r, math.MaxInt64)
		if err == nil {
			t.noteMeasured(held)
		}
		return err
	})
	return t.bound(nil), nil
}
