// Package models finds the models in a version of an adopted folder, and keeps an item for each.
//
// A model's tree is private, and made of the spans that the version has already.
// Package names reads the items, and gives the models their names.
package models

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/add"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// Update returns the items to commit with the version after, and puts their trees into b. It looks
// only at what has changed since before, or at everything if that is empty or another folder's.
// It fails only if the index or the batch does: what cannot be made into a model is none.
func Update(b *batch.Batch, index tables.Reader, before, after *history.Tree) (set, remove []journal.Item, err error) {
	u := &updater{batch: b, tree: after, held: map[string]*heldItem{}, kept: map[string]bool{}}
	if err := u.loadItems(index); err != nil {
		return nil, nil, err
	}
	s := newSearch(after, u.keep)
	if err := s.visit(history.Top, u.changesSince(before)); err != nil {
		return nil, nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(u.held)) {
		if held := u.held[key]; !u.kept[key] && (held.isBroken || s.hasCovered(string(held.Home))) {
			remove = append(remove, journal.Item{Kind: stub.ModelKind, Key: key})
		}
	}
	return u.set, remove, nil
}

type updater struct {
	batch *batch.Batch
	tree  *history.Tree
	// held has the folder's items so far, by key, and kept the keys of those that the search has found again.
	held map[string]*heldItem
	kept map[string]bool
	set  []journal.Item
}

type heldItem struct {
	names.FolderModel
	value    []byte
	isBroken bool
}

func (u *updater) loadItems(index tables.Reader) error {
	for item, err := range index.Items(stub.ModelKind, u.tree.Folder+"/") {
		if err != nil {
			return err
		}
		m, err := names.FolderModelOf(item)
		u.held[item.Key] = &heldItem{m, item.Value, err != nil}
	}
	return nil
}

// changesSince also marks the homes of the models whose links lead to a change.
func (u *updater) changesSince(before *history.Tree) *changed {
	if before == nil || before.Layout.IsZero() || before.Folder != u.tree.Folder || before.Path != u.tree.Path {
		return everything
	}
	changes, err := history.Changes(before, u.tree, history.Top)
	if err != nil {
		return everything
	}
	top, paths := &changed{}, map[string]bool{}
	for _, c := range changes {
		isNew := c.Before == nil || c.After == nil || c.Before.IsDir() != c.After.IsDir()
		if !isNew && c.After.IsDir() && c.Before.Mode == c.After.Mode && c.Before.Lacks == c.After.Lacks {
			continue // only its time has moved
		}
		paths[c.Path()] = true
		top.at(c.Path())
		if isNew && decidesKind(path.Base(c.Path())) {
			top.at(path.Dir(c.Path())).all = true
		}
	}
	for _, held := range u.held {
		switch {
		case held.isBroken:
			return everything
		case held.Unread:
			top.at(string(held.Home)).all = true
		case slices.ContainsFunc(held.Uses, func(used []byte) bool { return paths[string(used)] }):
			top.at(string(held.Home))
		}
	}
	return top
}

// keep makes the item of a model that the search has found.
func (u *updater) keep(f *found) error {
	value := names.FolderModel{Home: []byte(f.home), Path: []byte(f.path), Name: f.name, Unread: f.unread}
	for _, used := range slices.Sorted(maps.Keys(f.uses)) {
		value.Uses = append(value.Uses, []byte(used))
	}
	// Any other model that is not whole is looked at again when its home changes.
	if !f.isWhole() && !f.unread && len(f.uses) == 0 {
		return nil
	}
	snapshot, cuts, public := f.listing()
	version, err := add.PutListing(u.batch, snapshot, object.Layout{Files: cuts, Private: true})
	if err != nil {
		return err
	}
	key := fmt.Sprintf("%s/%.16x", u.tree.Folder, blake3.Sum256([]byte(f.home+"\x00"+f.path)))
	held := u.held[key]
	if held == nil {
		held = &heldItem{}
	}
	if f.isWhole() {
		version.Counter, version.Commit, version.Refs, version.HFTree = f.counter, f.commit, f.refs, f.hfTree
		version.Time, value.Changed = held.Version.Time, held.Changed
		if now := u.tree.Time.Unix(); version.Snapshot != held.Version.Snapshot {
			// rsync compares only sizes and seconds.
			version.Time, value.Changed = min(max(f.modified, 1), now), max(now, held.Changed+1)
		}
		value.Version, value.Public = version, public
	}
	text, _ := json.Marshal(value) // it has no field that can fail
	if !u.kept[key] && !bytes.Equal(text, held.value) {
		u.set = append(u.set, journal.Item{Kind: stub.ModelKind, Key: key, Value: text, Layouts: []object.ID{version.Layout}})
	}
	u.kept[key] = true
	return nil
}
