package store

import (
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/journal"
)

// Tree is the immutable content of a version.
type Tree struct {
	// Snapshot identifies the paths and bytes, and is the same in every store.
	Snapshot ID
	// Layout identifies the snapshot together with how this store cut it.
	Layout ID

	tree *read.Tree
}

// Entry is a file, directory or link of a Tree: its Path and Mode, a file's
// Size, ID and Format, and a link's Target.
type Entry = read.Entry

// Tree returns the tree with the given layout, as found in a Version or an
// Item. It fails with ErrNotFound once gc has taken that.
func (s *Store) Tree(layout ID) (*Tree, error) {
	t, err := s.shown.Tree(layout)
	if err != nil {
		return nil, err
	}
	return &Tree{t.Snapshot, t.Layout, t}, nil
}

// Public returns a function that tells whether every user could read a path of
// version, "." for its top, when it was last added to this store under its name,
// or can read it in the adopted folder where it lies.
// Where that is not known, as for a version that was pulled, no path is public.
func (s *Store) Public(version Version) (func(path string) bool, error) {
	t, err := s.shown.Tree(version.Layout)
	if err != nil {
		return nil, err
	}
	public, err := names.PublicOf(s.repo, version)
	return func(path string) bool {
		i, found := t.Entries.Find(path)
		return found && public.Has(i) || path == "." && public.Has(journal.Top)
	}, err
}

// Entries lists everything in the tree, sorted by path.
func (t *Tree) Entries() []Entry {
	entries := make([]Entry, len(t.tree.Entries))
	for i := range entries {
		entries[i] = t.tree.Describe(i)
	}
	return entries
}

// Entry returns the entry at path.
func (t *Tree) Entry(path string) (entry Entry, found bool) {
	i, found := t.tree.Entries.Find(path)
	if !found {
		return Entry{}, false
	}
	return t.tree.Describe(i), true
}

// List returns the entries of one directory, sorted. The root is ".".
func (t *Tree) List(dir string) []Entry { return t.tree.List(dir) }

// Open opens the file at path. It fails with ErrNotFound once gc has taken the tree.
func (t *Tree) Open(path string) (*File, error) { return newFile(t.tree.Open(path)) }

// OpenHeaders is for package view, whose listings parse files and must not need the
// backup. In a store that evicts, the file has zeros in the place of its tensors.
func (t *Tree) OpenHeaders(path string) (format.File, error) { return t.tree.OpenHeaders(path) }

// Keep keeps the whole tree from gc, as an open file does, until unpin is called.
func (t *Tree) Keep() (unpin func(), err error) { return t.tree.Keep() }
