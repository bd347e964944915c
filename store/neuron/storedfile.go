package neuron

import (
	"bytes"
	"io"
	"io/fs"

	"tensorfs/store"
)

// origin is a path in a tree, or else a text.
type origin struct {
	layout store.ID
	path   string
	text   []byte
}

// storedFile is an open file of the stored layer.
type storedFile struct {
	*io.SectionReader
	io.Closer
	info *info
}

func (f storedFile) Stat() (fs.FileInfo, error) { return f.info, nil }

func (c *Cache) openStored(found *info) (fs.File, error) {
	from := found.origin
	if from.layout.IsZero() {
		return storedFile{io.NewSectionReader(bytes.NewReader(from.text), 0, found.size), io.NopCloser(nil), found}, nil
	}
	tree, err := c.catalogue.store.Tree(from.layout)
	if err != nil {
		return nil, err
	}
	opened, err := tree.Open(from.path)
	if err != nil {
		return nil, err
	}
	return storedFile{io.NewSectionReader(opened, 0, found.size), opened, found}, nil
}
