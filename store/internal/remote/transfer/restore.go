package transfer

import (
	"context"
	"errors"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/progress"
)

// Restore fetches the objects of layouts that the store cannot read, as far as
// the remote has them under any name. It changes no name.
func Restore(ctx context.Context, r *repo.Repo, remote state.Remote, layouts []object.ID, report progress.Func) (fetched int64, err error) {
	l, err := openLink(r, remote)
	if err != nil {
		return 0, err
	}
	if _, err := l.SyncExisting(ctx); err != nil {
		return 0, err
	}
	f := newFetcher(l, report)
	f.skipLacking = true
	if f.batch, err = batch.Begin(r); err != nil {
		return 0, err
	}
	defer f.batch.Close()
	for _, layout := range layouts {
		err := f.restoreBases(ctx, layout)
		if err == nil || errors.Is(err, chunks.ErrDamaged) {
			err = f.fetchTrees(ctx, map[object.ID]object.ID{layout: {}})
		}
		if err != nil && !errors.Is(err, chunks.ErrDamaged) {
			return f.fetched, err
		}
	}
	return f.fetched, f.batch.CommitPacks()
}

// restoreBases is for a tree that was never pushed, but has deltas of one that was.
func (f *fetcher) restoreBases(ctx context.Context, layout object.ID) error {
	var bases []object.Key
	w := f.local.NewWalk()
	w.OnObject = func(entry pack.Entry) {
		bases = append(bases, chunks.BasesOf(entry.Delta)...)
	}
	if err := w.Visit(object.LayoutKey(layout)); err != nil && !errors.Is(err, chunks.ErrDamaged) {
		return err
	}
	return f.fetch(ctx, distinct(bases), f.report)
}
