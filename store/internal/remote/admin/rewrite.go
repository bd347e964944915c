package admin

import (
	"context"
	"errors"
	"slices"

	"tensorfs/store/internal/maintain/rebase"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// rewrite writes entries and the orphans of p into new packs, and returns those and their size. total is the old size.
func (c *collector) rewrite(ctx context.Context, p *plan, entries []pack.Entry, total int64) ([]pack.Name, int64, error) {
	clusters, err := p.clusters()
	if err != nil {
		return nil, 0, err
	}
	u := c.NewUploader(ctx, total, c.options.Progress)
	load := func(dst []byte, key object.Key) ([]byte, error) { return c.Load(u.Context(), dst, key) }
	depthOf := func(key object.Key) (uint8, error) { return p.kept[key].Depth, nil }
	fail := func(_ object.Key, damage error) error { return damage }
	copyErr := u.AddDetached(clusters, rebase.Source{Load: load, LoadBase: load, DepthOf: depthOf}, fail)

	isChunk := func(entry pack.Entry) bool { return entry.Key.Kind == object.KindChunk }
	outlines := slices.DeleteFunc(slices.Clone(entries), isChunk)
	chunks := slices.DeleteFunc(entries, func(entry pack.Entry) bool { return !isChunk(entry) })
	for _, some := range [][]pack.Entry{chunks, outlines} {
		if copyErr == nil {
			copyErr = c.copyAll(u, some, load)
		}
	}
	if err := u.Wait(); err != nil {
		return nil, 0, err
	}
	return u.Packs, u.Sent, copyErr
}

// copyAll checks what it copies, since the old packs will go. In place of a damaged copy it takes any other.
func (c *collector) copyAll(u *state.Uploader, entries []pack.Entry, load chunks.BaseLoader) error {
	if err := c.CheckEntries(u.Context(), entries, func(entry pack.Entry, encoded []byte, err error) error {
		header := entry.Header
		if errors.Is(err, chunks.ErrDamaged) {
			header, encoded, err = rebase.Alone(load, entry.Header)
		}
		if err == nil {
			u.Add(header, encoded)
			u.Advance(entry.Location.Length)
		}
		return err
	}); err != nil {
		return err
	}
	u.Flush()
	return nil
}
