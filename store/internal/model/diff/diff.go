// Package diff tells how two models differ: in files, tensors and values.
package diff

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/format/tensor"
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
	ambiguous := ambiguousNames(a, b)
	old, fresh := a.byName(ambiguous), b.byName(ambiguous)
	differs := map[string]bool{}
	for _, file := range files {
		differs[file.Path] = true
	}
	// gone lists, by ID, the names that only a has. Each is removed, unless it turns out to be renamed.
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
		change := TensorChange{Change: ChangeAdded, Name: name, Bytes: is.Bytes}
		switch {
		case existed && (same(was, is) || is.ID == nil && was.File == is.File && b.untouched(is, differs)):
			change.Change = ChangeShared
		case existed:
			change.Change = ChangeChanged
			if change.Floats, err = diffFloats(a, b, was, is); err != nil {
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
	removed := slices.Concat(slices.Collect(maps.Values(gone))...)
	slices.Sort(removed)
	for _, name := range removed {
		changes = append(changes, TensorChange{Change: ChangeRemoved, Name: name, Bytes: old[name].Bytes})
	}
	return changes, nil
}

// floatType is the type of the bytes that tensor.Write gives, if they are floats.
func floatType(t tensor.Tensor) (format.DType, bool) {
	if t.Encoding == tensor.Halved {
		return format.BFloat16, true
	}
	dtype := format.DType(t.DType)
	return dtype, isFloat(dtype) && (t.Encoding == tensor.Plain || t.Encoding == tensor.Compressed)
}

func diffFloats(a, b side, was, is tensor.Tensor) (*FloatChange, error) {
	typeA, okA := floatType(was)
	typeB, okB := floatType(is)
	elements, _ := format.ByteSize(is.Shape, 1)
	if !okA || !okB || elements == 0 || !slices.Equal(was.Shape, is.Shape) {
		return nil, nil
	}
	readerA, readerB := a.open(was), b.open(is)
	defer readerA.Close()
	defer readerB.Close()
	d, err := compareFloats(readerA, readerB, typeA, typeB, elements)
	return &FloatChange{float64(d.Changed) / float64(elements), d.Largest, d.Relative, d.NotFinite}, err
}
