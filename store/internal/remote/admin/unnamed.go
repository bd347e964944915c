package admin

import (
	"context"
	"slices"
	"time"

	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// A push writes its layouts last, and then its record. So a layout that no record has
// ever mentioned belongs to a lost record, or to a push that was stopped just between
// the two. Nothing tells them apart, so such a tree stays until a user removes it.

// Unnamed is what users call those trees.
const Unnamed = "@unnamed"

// unnamedTrees returns them, with their outlines loaded.
func (o *outlines) unnamedTrees(ctx context.Context) (trees []holder, err error) {
	var candidates []holder
	for entry, err := range o.index.Tables.RemoteLayouts() {
		if err != nil {
			return nil, err
		}
		isRecorded, err := o.index.Tables.IsRecorded(entry.Key.ID)
		if err != nil {
			return nil, err
		}
		if !isRecorded {
			candidates = append(candidates, holder{model: Unnamed, layout: entry.Key.ID})
		}
	}
	candidates = slices.Compact(candidates)
	if err := o.load(ctx, candidates); err != nil {
		return nil, err
	}
	for _, h := range candidates {
		summary, isReadable := o.summaries[h.layout]
		isOtherCut, err := o.index.Tables.IsRecorded(summary.snapshot)
		if err != nil {
			return nil, err
		}
		if isReadable && !isOtherCut {
			trees = append(trees, h)
		}
	}
	return trees, nil
}

// NameUnnamed returns each unnamed tree as the one version of unnamed/SNAPSHOT, for a pull.
func NameUnnamed(ctx context.Context, idx *state.Index) (models []tables.History, err error) {
	o := newOutlines(idx)
	trees, err := o.unnamedTrees(ctx)
	for _, h := range trees {
		s := o.summaries[h.layout]
		version := journal.Version{Counter: 1, Snapshot: s.snapshot, Layout: h.layout, Time: time.Now().Unix(), Size: s.bytes, Files: s.files, Tensors: s.tensors}
		models = append(models, tables.History{Name: "unnamed/" + s.snapshot.Short(), Versions: []journal.Version{version}})
	}
	return models, err
}

// discardUnnamed lets gc free the unnamed trees. A push that goes on to name one still keeps it.
func discardUnnamed(ctx context.Context, idx *state.Index, dryRun bool) ([]Catalogue, error) {
	trees, err := newOutlines(idx).unnamedTrees(ctx)
	if err != nil {
		return nil, err
	}
	if len(trees) == 0 {
		return nil, absent(idx.Remote.String() + " has no unnamed trees")
	}
	var layouts []object.ID
	for _, h := range trees {
		layouts = append(layouts, h.layout)
	}
	for some := range slices.Chunk(layouts, wire.MaxChanges) {
		if !dryRun && err == nil {
			_, _, err = idx.Publish(ctx, &wire.Record{Discarded: some})
		}
	}
	return []Catalogue{{Name: Unnamed, Items: len(trees), Time: time.Now()}}, err
}
