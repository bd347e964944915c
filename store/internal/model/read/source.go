package read

import (
	"errors"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// Source finds stored content by its ID. All its methods fail with ErrNotFound for what it lacks.
type Source interface {
	// Tree returns the tree with the given layout.
	Tree(layout object.ID) (*Tree, error)
	// OpenObject opens the file or tensor that has the given ID, unless only Private trees have it.
	OpenObject(id object.ID) (*File, error)
	// OpenPrivate opens one that is among some Private trees of the store itself.
	OpenPrivate(id object.ID, among *TreeSet) (*File, error)
	// SnapshotIDs lists the snapshots, named or not, whose IDs start with prefix.
	SnapshotIDs(prefix []byte) ([]object.ID, error)
	// TreeOfSnapshot returns a tree of a snapshot that gc has left whole.
	TreeOfSnapshot(snapshot object.ID) (*Tree, error)
	// Loads tells of the store's own files that are loaded.
	Loads() <-chan Load
}

// Layer shows the content of remote wherever own has none. Snapshots that
// have no name are found only in own.
func Layer(own, remote *Reader) Source { return layered{own, remote} }

type layered struct {
	*Reader
	remote *Reader
}

func (l layered) Tree(layout object.ID) (*Tree, error) {
	// A layout that no name or item here holds may be left from a pull, and gc may be about to take it.
	held, err := l.index.IsHeld(layout)
	if err != nil {
		return nil, err
	}
	if !held {
		if there, _ := chunks.LocatorOf(l.remote.index).Has(object.LayoutKey(layout)); there {
			return l.remote.Tree(layout)
		}
	}
	return l.Reader.Tree(layout)
}

func (l layered) OpenObject(id object.ID) (*File, error) {
	file, err := l.Reader.OpenObject(id)
	if errors.Is(err, chunks.ErrNotFound) {
		return l.remote.OpenObject(id)
	}
	return file, err
}
