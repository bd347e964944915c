// Package diff tells how two models differ: in files, tensors and values.
package diff

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"tensorfs/store/internal/model/inspect"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/object"
)

// Versions compares two versions.
func Versions(ctx context.Context, shown names.Source, refA, refB string) (difference Difference, err error) {
	var entries [2]object.Snapshot
	var sides [2]side
	for i, ref := range []string{refA, refB} {
		t, err := shown.ResolveTree(ref)
		if err != nil {
			return Difference{}, err
		}
		unpin, err := t.Keep()
		if err != nil {
			return Difference{}, err
		}
		defer unpin()
		entries[i] = t.Entries
		if sides[i], err = NewSide(ctx, t.Dir(), inspect.Stored(t.Listing)); err != nil {
			return Difference{}, err
		}
	}
	difference.Files = Entries(entries[0], entries[1])
	difference.Tensors, err = Tensors(ctx, sides[0], sides[1], difference.Files)
	return difference, err
}

// Entries lists the paths at which two snapshots differ.
func Entries(a, b object.Snapshot) []FileChange {
	changes := []FileChange{}
	for _, is := range b {
		i, found := a.Find(is.Path)
		switch {
		case !found:
			changes = append(changes, FileChange{ChangeAdded, is.Path, ""})
		case a[i].IsFile() && a[i].ID == is.ID && a[i].Type != is.Type:
			changes = append(changes, FileChange{ChangeChanged, is.Path, "only its executable bit"})
		case a[i] != is:
			changes = append(changes, FileChange{ChangeChanged, is.Path, ""})
		}
	}
	for _, was := range a {
		if _, found := b.Find(was.Path); !found {
			changes = append(changes, FileChange{ChangeRemoved, was.Path, ""})
		}
	}
	return changes
}

// Tensors compares the tensors of two models, whose files differ as files says.
func Tensors(ctx context.Context, a, b side, files []FileChange) (changes []TensorChange, err error) {
	dirA, dirB := keepOpen(a.dir), keepOpen(b.dir)
	defer dirA.close()
	defer dirB.close()
	a.dir, b.dir = dirA, dirB
	ambiguous := ambiguousNames(a, b)
	old, fresh := a.byName(ambiguous), b.byName(ambiguous)
	differs := map[string]bool{}
	for _, file := range files {
		differs[file.Path] = true
	}
	// gone lists, by ID, the names that only a has. Each is removed, unless it turns out to be renamed or to have a counterpart.
	gone := map[object.ID][]string{}
	for _, name := range slices.Sorted(maps.Keys(old)) {
		if _, kept := fresh[name]; !kept {
			id := *cmp.Or(old[name].ID, &object.ID{})
			gone[id] = append(gone[id], name)
		}
	}
	changes = []TensorChange{}
	for _, name := range slices.Sorted(maps.Keys(fresh)) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		is := fresh[name]
		was, existed := old[name]
		change := TensorChange{Change: ChangeAdded, Name: name, File: is.File, Bytes: is.Bytes}
		switch {
		case existed && (same(was, is) || is.ID == nil && was.File == is.File && b.untouched(is, differs)):
			change.Change = ChangeShared
		case existed:
			if change, err = changed(a, b, named{name, was}, named{name, is}); err != nil {
				return nil, err
			}
		case is.ID != nil:
			if i := slices.IndexFunc(gone[*is.ID], func(name string) bool { return same(old[name], is) }); i >= 0 {
				change.Change, change.From = ChangeRenamed, gone[*is.ID][i]
				gone[*is.ID] = slices.Delete(gone[*is.ID], i, i+1)
			}
		}
		changes = append(changes, change)
	}
	var removed, added []named
	for _, name := range slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(gone))...))) {
		removed = append(removed, named{name, old[name]})
	}
	for _, change := range changes {
		if change.Change == ChangeAdded {
			added = append(added, named{change.Name, fresh[change.Name]})
		}
	}
	paired, err := counterparts(ctx, a, b, removed, added)
	if err != nil {
		return nil, err
	}
	taken := map[string]bool{}
	for i := range changes {
		if change, ok := paired[changes[i].Name]; ok {
			changes[i], taken[change.From] = change, true
		}
	}
	for _, was := range removed {
		if !taken[was.name] {
			changes = append(changes, TensorChange{Change: ChangeRemoved, Name: was.name, File: was.File, Bytes: was.Bytes})
		}
	}
	return changes, nil
}
