package read

import (
	"fmt"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// Tree is a listing and the place that has its bytes.
type Tree struct {
	*Listing
	reader *Reader
}

// Open opens the file at path. It fails with ErrNotFound once gc has taken the tree.
func (t *Tree) Open(path string) (*File, error) {
	i, found := t.Entries.Find(path)
	if !found || t.Cuts[i] == nil {
		return nil, fmt.Errorf("%s is %w", path, chunks.ErrNotFound)
	}
	file, err := t.OpenSpans(t.Cuts[i].Spans)
	if err == nil && t.reader.disk != nil {
		file.stored = newStoredFile(Load{t, t.Entries[i]})
	}
	return file, err
}

// OpenSpans opens, as one file, spans that the tree keeps alive.
func (t *Tree) OpenSpans(spans []object.Piece) (*File, error) {
	unpin, err := t.Keep()
	if err != nil {
		return nil, err
	}
	return t.reader.newFile(spans, unpin), nil
}

// Keep keeps the whole tree from gc, as an open file does, until unpin is called.
func (t *Tree) Keep() (unpin func(), err error) {
	return t.reader.objects.Pin(object.LayoutKey(t.Layout))
}

// Dir lets a format read the tree.
func (t *Tree) Dir() format.Dir { return dir{t} }

type dir struct{ tree *Tree }

func (d dir) Paths() []string {
	var paths []string
	for _, entry := range d.tree.Entries {
		if entry.IsFile() {
			paths = append(paths, entry.Path)
		}
	}
	return paths
}

func (d dir) Open(path string) (format.File, error) {
	file, err := d.tree.Open(path)
	if err != nil {
		return nil, err
	}
	return file, nil
}
