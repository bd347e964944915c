package read

import (
	"sync"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// publicSpans has the spans of the trees read so far, except those of Private ones.
// The index does not lead from a span to its trees.
type publicSpans struct {
	mu      sync.Mutex
	spans   map[object.ID]bool
	layouts map[object.ID]bool
}

// isPublic reports whether a span may be opened by its ID. Those that only
// Private trees contain may not, since only their folder knows who may read them.
func (r *Reader) isPublic(span object.ID) (bool, error) {
	if changed, err := r.index.ItemsChanged(stub.FolderKind); changed == 0 || err != nil {
		return err == nil, err
	}
	p := &r.public
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.spans == nil {
		p.spans, p.layouts = map[object.ID]bool{}, map[object.ID]bool{}
	}
	for entry, err := range r.index.Objects(object.KindLayout, nil) {
		if err == nil && !p.spans[span] && !p.layouts[entry.Key.ID] {
			err = p.add(r.objects.Load, entry.Key.ID)
		}
		if err != nil || p.spans[span] {
			return err == nil, err
		}
	}
	return false, nil
}

func (p *publicSpans) add(load chunks.Loader, layout object.ID) error {
	listing, err := LoadListing(load, layout)
	if chunks.IsLost(err) {
		return nil
	} else if err != nil {
		return err
	}
	p.layouts[layout] = true
	for _, cut := range listing.Cuts {
		if cut == nil || listing.Private {
			continue
		}
		for _, span := range cut.Spans {
			p.spans[span.ID] = true
		}
	}
	return nil
}
