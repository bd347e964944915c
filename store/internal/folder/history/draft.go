package history

import (
	"slices"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
)

const (
	// A leaf is split above mostEntries, and joins the next one below fewestEntries.
	mostEntries   = 128
	fewestEntries = mostEntries / 8
	// branching is how many pages a branch has under it, on average.
	branching = 32
	// pageCost bounds what one page takes in the store, and with its parity.
	pageCost = 32 << 10
)

// Draft is the version that will follow another. Its Tree shows the changes so far.
type Draft struct {
	*Tree
	batch *batch.Batch
	// IsChanged is set once it differs from the version before.
	IsChanged bool
}

// Draft starts the version after current, which must be held since b began.
func (p Pages) Draft(b *batch.Batch, current Version) (*Draft, error) {
	t, err := p.Open(b.Reader().Load, current)
	if err != nil {
		return nil, err
	}
	t.Added, t.Changed, t.Removed, t.Replaced = 0, 0, 0, 0
	return &Draft{Tree: t, batch: b}, nil
}

// Apply gives each path its After, or no entry if that is nil. The changes are in the order of ComparePaths.
func (d *Draft) Apply(changes []Change) error {
	if len(changes) == 0 {
		return nil
	}
	from := d.leafOf(changes[0].Path())
	leaves := slices.Clone(d.leaves[:from])
	var entries []storedEntry
	for i := from; i < len(d.leaves) || len(changes) > 0; i++ {
		isLast := i+1 >= len(d.leaves)
		own := len(changes)
		if !isLast {
			own, _ = slices.BinarySearchFunc(changes, string(d.leaves[i+1].First), func(c Change, path string) int { return ComparePaths(c.Path(), path) })
		}
		if own == 0 && len(entries) == 0 {
			leaves = append(leaves, d.leaves[i])
			continue
		}
		var old []storedEntry
		if i < len(d.leaves) {
			leaf, err := d.page(d.leaves[i].Layout)
			if err != nil {
				return err
			}
			old, d.Replaced = leaf.Entries, d.Replaced+pageCost
		}
		entries, changes = d.merge(entries, old, changes[:own]), changes[own:]
		if len(entries) < fewestEntries && !isLast {
			continue
		}
		written, err := d.putLeaves(entries)
		if err != nil {
			return err
		}
		leaves, entries = append(leaves, written...), nil
	}
	d.leaves = leaves
	return nil
}

// merge appends old to entries, as changes leave it.
func (d *Draft) merge(entries, old []storedEntry, changes []Change) []storedEntry {
	for _, c := range changes {
		at, found := slices.BinarySearchFunc(old, c.Path(), func(e storedEntry, path string) int { return ComparePaths(e.Path, path) })
		entries, old = append(entries, old[:at]...), old[at:]
		var before *Entry
		if found {
			before, old = &old[0].Entry, old[1:]
		}
		if c.After != nil {
			entries = append(entries, storedEntry{Entry: *c.After})
		}
		d.count(before, c.After)
	}
	return append(entries, old...)
}

// count keeps the figures of the version up to date.
func (d *Draft) count(before, after *Entry) {
	if before == nil && after == nil || before != nil && after != nil && before.Equal(after) {
		return
	}
	d.IsChanged = true
	d.tally(before, -1)
	d.tally(after, 1)
	counts := func(e *Entry) bool { return e != nil && (e.HasContent() || e.IsLink()) }
	switch {
	case counts(before) && counts(after):
		if !before.SameContent(after) || !before.SameAttrs(after) || before.Mtime != after.Mtime {
			d.Changed++
		}
	case counts(before):
		d.Removed++
	case counts(after):
		d.Added++
	}
	if before != nil && before.HasContent() && (after == nil || !slices.Equal(before.Keeps(), after.Keeps())) {
		d.Replaced += before.Size + before.Size/32
	}
}

func (d *Draft) tally(e *Entry, sign int) {
	if e != nil && e.HasContent() {
		d.Files += sign
		d.Size += int64(sign) * e.Size
	}
	if e != nil && e.Lacks != "" {
		d.Lacking += sign
	}
}

// putLeaves cuts entries into leaves of equal length.
func (d *Draft) putLeaves(entries []storedEntry) (leaves []pageRef, err error) {
	for left := (len(entries) + mostEntries - 1) / mostEntries; left > 0; left-- {
		leaf := &page{Entries: entries[:len(entries)/left]}
		_, layout, err := leaf.put(d.batch)
		if err != nil {
			return nil, err
		}
		leaves, entries = append(leaves, pageRef{leaf.Entries[0].RawPath, layout}), entries[len(leaf.Entries):]
	}
	return leaves, nil
}

// Finish stores the pages above the leaves. It returns the version, whose Item is yet to be committed.
func (d *Draft) Finish(folderID, path string) (v Version, err error) {
	level := d.leaves
	for len(level) > branching {
		if level, err = d.putBranches(level); err != nil {
			return v, err
		}
	}
	v = d.Version
	v.Folder, v.Path, v.ID, v.Layout = folderID, path, object.ID{}, object.ID{}
	v.Replaced, v.Inherited = v.Replaced+pageCost, false
	// A version must be the newest, even if the clock has been set back.
	if v.Time = time.Now().Round(0).UTC(); !v.Time.After(d.Time) {
		v.Time = d.Time.Add(time.Nanosecond)
	}
	root := &page{Version: &v, Pages: level}
	if v.ID, v.Layout, err = root.put(d.batch); err != nil {
		return v, err
	}
	d.Version = v
	return v, nil
}

// putBranches ends a branch where the ID of a page says, so that a change moves no other branch's end.
func (d *Draft) putBranches(level []pageRef) (branches []pageRef, err error) {
	start := 0
	for i, ref := range level {
		if isEnd := ref.Layout[0]%branching == 0 && i > start; !isEnd && i < len(level)-1 {
			continue
		}
		branch := &page{Pages: level[start : i+1]}
		layout, stored := d.branches[digestOf(branch.Pages)]
		if !stored {
			if _, layout, err = branch.put(d.batch); err != nil {
				return nil, err
			}
			d.Replaced += pageCost
		}
		branches, start = append(branches, pageRef{level[start].First, layout}), i+1
	}
	return branches, nil
}

func digestOf(pages []pageRef) object.ID {
	var ids []byte
	for _, ref := range pages {
		ids = append(ids, ref.Layout[:]...)
	}
	return blake3.Sum256(ids)
}
