// Package read reads the files of a stored version.
//
// A [Listing] says what a version holds, a [Tree] is a listing whose files can
// be opened, and a [Source] finds trees: in a store, at a remote, or in both.
package read

import (
	"errors"
	"io/fs"
	"path"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/format/tensor"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// Listing is a snapshot together with how its files were cut.
type Listing struct {
	Snapshot, Layout object.ID
	Entries          object.Snapshot
	// Cuts has an element for each entry, which is nil unless that is a file.
	Cuts []*object.FileLayout
	// Private is set for a tree of an adopted folder, and Keeps are as in object.Layout.
	Private bool
	Keeps   []object.Key

	children map[string][]int
}

// LoadListing reads a layout and its snapshot.
func LoadListing(load chunks.Loader, id object.ID) (*Listing, error) {
	layout, err := load.Layout(id)
	if err != nil {
		return nil, err
	}
	snapshot, err := load.Snapshot(layout.Snapshot)
	if err != nil {
		return nil, err
	}
	l := &Listing{
		Snapshot: layout.Snapshot, Layout: id, Entries: snapshot, Cuts: make([]*object.FileLayout, len(snapshot)),
		Private: layout.Private || stub.IsContent(snapshot), Keeps: layout.Keeps, children: map[string][]int{},
	}
	files := layout.Files
	for i, entry := range snapshot {
		parent := path.Dir(entry.Path)
		l.children[parent] = append(l.children[parent], i)
		if !entry.IsFile() {
			continue
		}
		if len(files) == 0 || object.NewPieces(files[0].Spans).Size() != entry.Size {
			return nil, chunks.Damaged(object.LayoutKey(id), errors.New("it does not fit its snapshot"))
		}
		l.Cuts[i], files = &files[0], files[1:]
	}
	return l, nil
}

// Summary returns the listing as a version that has no counter yet.
func (l *Listing) Summary() journal.Version {
	version := journal.Version{Snapshot: l.Snapshot, Layout: l.Layout}
	for i, cut := range l.Cuts {
		if cut != nil {
			version.Size += l.Entries[i].Size
			version.Files++
			version.Tensors += len(cut.Tensors)
		}
	}
	return version
}

// Ordinary returns the layout of the same files for a name, which is not Private.
func (l *Listing) Ordinary() *object.Layout {
	layout := &object.Layout{Snapshot: l.Snapshot}
	for _, cut := range l.Cuts {
		if cut != nil {
			layout.Files = append(layout.Files, *cut)
		}
	}
	return layout
}

// Tensors lists the tensors of every file, in the order of paths and then of each file's own table.
func (l *Listing) Tensors() []tensor.Tensor {
	tensors := []tensor.Tensor{}
	for i, cut := range l.Cuts {
		if cut != nil {
			tensors = append(tensors, tensor.Describe(l.Entries[i].Path, cut.Tensors, cut.Spans)...)
		}
	}
	return tensors
}

// Entry is a file, directory or link of a tree.
type Entry struct {
	// Path is slash-separated and relative to the tree's root.
	Path string
	// Mode is 0644 or 0755 for a file, and otherwise a directory's or a link's.
	Mode fs.FileMode
	// Size and ID are a file's length and its BLAKE3.
	Size int64
	ID   object.ID
	// Target is a link's text.
	Target string
	// Format is the container that a file was recognised as, if any.
	Format string
}

var modes = map[object.Type]fs.FileMode{
	object.File:       0o644,
	object.Executable: 0o755,
	object.Directory:  0o755 | fs.ModeDir,
	object.Link:       0o777 | fs.ModeSymlink,
}

// Describe describes entry i.
func (l *Listing) Describe(i int) Entry {
	e := l.Entries[i]
	entry := Entry{Path: e.Path, Mode: modes[e.Type], Size: e.Size, ID: e.ID, Target: e.Target}
	if cut := l.Cuts[i]; cut != nil {
		entry.Format = cut.Format
	}
	return entry
}

// List describes the entries of one directory, sorted. The root is ".".
func (l *Listing) List(dir string) []Entry {
	entries := make([]Entry, len(l.children[dir]))
	for i, child := range l.children[dir] {
		entries[i] = l.Describe(child)
	}
	return entries
}
