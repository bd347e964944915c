package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// A push writes its layouts last, and then its record. So a layout that no record has
// ever mentioned belongs to a lost record, or to a push that was stopped just between
// the two. Nothing tells them apart, so such a tree stays until a user removes it.

// Unnamed is what users call those trees.
const Unnamed = "@unnamed"

// unnamedTree has a version if it is the root of one of a folder's.
type unnamedTree struct {
	holder
	version history.Version
}

// unnamedTrees returns them, with their outlines loaded. What a folder's version keeps is no tree of its own.
func (o *outlines) unnamedTrees(ctx context.Context) (trees []unnamedTree, err error) {
	candidates, err := o.unrecordedLayouts()
	if len(candidates) == 0 || err != nil {
		return nil, err
	}
	if err := o.load(ctx, candidates); err != nil {
		return nil, err
	}
	if trees, err = o.rootsAmong(ctx, candidates); err != nil {
		return nil, err
	}
	items, err := allItems(o.index.Tables)
	if err != nil {
		return nil, err
	}
	versions := slices.DeleteFunc(items, func(item tables.Item) bool { return item.Kind != stub.VersionKind })
	inVersions, err := o.loadLayouts(ctx, append(holdersOfItems(versions), holdersOfTrees(trees)...))
	if err != nil {
		return nil, err
	}
	for _, h := range candidates {
		summary, isReadable := o.summaries[h.layout]
		isOtherCut, err := o.index.Tables.IsRecorded(summary.snapshot)
		if err != nil {
			return nil, err
		}
		if isReadable && !isOtherCut && !summary.private && !inVersions[object.LayoutKey(h.layout)] {
			trees = append(trees, unnamedTree{holder: h})
		}
	}
	return trees, nil
}

func (o *outlines) unrecordedLayouts() (layouts []holder, err error) {
	for entry, err := range o.index.Tables.RemoteLayouts() {
		if err != nil {
			return nil, err
		}
		isRecorded, err := o.index.Tables.IsRecorded(entry.Key.ID)
		if err != nil {
			return nil, err
		}
		if !isRecorded {
			layouts = append(layouts, holder{name: Unnamed, layout: entry.Key.ID})
		}
	}
	return slices.Compact(layouts), nil
}

// rootsAmong returns the versions of folders. A root is written last, so other pages alone are what a killed push has left.
func (o *outlines) rootsAmong(ctx context.Context, candidates []holder) (roots []unnamedTree, err error) {
	isKept := map[object.Key]bool{}
	for _, h := range candidates {
		for _, child := range o.children[object.LayoutKey(h.layout)] {
			isKept[child] = true
		}
	}
	for _, h := range candidates {
		if !o.summaries[h.layout].private || isKept[object.LayoutKey(h.layout)] {
			continue
		}
		version, isRoot, err := history.VersionAt(o.loader(ctx), h.layout)
		if err != nil && !errors.Is(err, chunks.ErrDamaged) {
			return nil, err
		}
		if isRoot || err != nil { // one that cannot be read may be a root
			roots = append(roots, unnamedTree{h, version})
		}
	}
	return roots, nil
}

func holdersOfTrees(trees []unnamedTree) (holders []holder) {
	for _, tree := range trees {
		holders = append(holders, tree.holder)
	}
	return holders
}

// NameUnnamed returns the unnamed trees for a pull: the versions of folders, and each other as the one version of unnamed/SNAPSHOT.
func NameUnnamed(ctx context.Context, idx *state.Index) (models []tables.History, ofFolders []history.Version, err error) {
	o := newOutlines(idx)
	trees, err := o.unnamedTrees(ctx)
	for _, tree := range trees {
		if s := o.summaries[tree.layout]; !s.private {
			version := journal.Version{Counter: 1, Snapshot: s.snapshot, Layout: tree.layout, Time: time.Now().Unix(), Size: s.bytes, Files: s.files, Tensors: s.tensors}
			models = append(models, tables.History{Name: "unnamed/" + s.snapshot.Short(), Versions: []journal.Version{version}})
		} else if !tree.version.Layout.IsZero() {
			ofFolders = append(ofFolders, tree.version)
		}
	}
	return models, ofFolders, err
}

// discardUnnamed lets gc free the unnamed trees. A push that goes on to name one still keeps it.
func discardUnnamed(ctx context.Context, idx *state.Index, dryRun bool) ([]Catalogue, error) {
	o := newOutlines(idx)
	trees, err := o.unnamedTrees(ctx)
	if err != nil {
		return nil, err
	}
	if len(trees) == 0 {
		return nil, absent(idx.Remote.String() + " has no unnamed trees")
	}
	var layouts []object.ID
	for _, key := range slices.Backward(o.objectsOf(holdersOfTrees(trees)...)) {
		if key.Kind == object.KindLayout {
			layouts = append(layouts, key.ID)
		}
	}
	for some := range slices.Chunk(layouts, wire.MaxChanges) {
		if !dryRun && err == nil {
			_, _, err = idx.Publish(ctx, &wire.Record{Discarded: some})
		}
	}
	return []Catalogue{{Name: Unnamed, Items: len(trees), Time: time.Now()}}, err
}
