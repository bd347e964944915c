package history

import (
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// Subtree is a page and all under it. First is the path of its first entry.
type Subtree struct {
	First  string
	Layout object.ID
}

// ReadPage returns the pages that lie right under one, or else its entries.
// It is for a walk that must go on after damage, or that skips what versions share.
func ReadPage(load chunks.Loader, layout object.ID) (below []Subtree, entries []*Entry, err error) {
	p, err := loadPage(load, layout)
	if err != nil {
		return nil, nil, err
	}
	for _, ref := range p.Pages {
		below = append(below, Subtree{string(ref.First), ref.Layout})
	}
	for i := range p.Entries {
		entries = append(entries, &p.Entries[i].Entry)
	}
	return below, entries, nil
}
