package history

import (
	"encoding/json"
	"errors"
	"slices"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
)

// pageFile is the one path in the tree of a page.
const pageFile = "tensorfs-folder-page"

// page has either Entries, which makes it a leaf, or Pages. Only the root has a Version.
type page struct {
	Version *Version      `json:"version,omitempty"`
	Pages   []pageRef     `json:"pages,omitempty"`
	Entries []storedEntry `json:"entries,omitempty"`
}

// storedEntry has as bytes what JSON would spoil as text.
type storedEntry struct {
	RawPath   []byte `json:"path"`
	RawTarget []byte `json:"target,omitempty"`
	Entry
}

type pageRef struct {
	// First is the path of the first entry under the page.
	First  []byte    `json:"first"`
	Layout object.ID `json:"layout"`
}

// IsPage reports whether a tree is a page of some version.
func IsPage(l *read.Listing) bool {
	return l.Private && len(l.Entries) == 1 && l.Entries[0].Path == pageFile && l.Cuts[0] != nil
}

// put returns the IDs of the page's tree.
func (p *page) put(b *batch.Batch) (snapshotID, layoutID object.ID, err error) {
	layout := object.Layout{Private: true}
	for _, child := range p.Pages {
		layout.Keeps = append(layout.Keeps, object.LayoutKey(child.Layout))
	}
	for i := range p.Entries {
		e := &p.Entries[i]
		e.RawPath, e.RawTarget = []byte(e.Path), []byte(e.Target)
		layout.Keeps = append(layout.Keeps, e.Keeps()...)
	}
	text, err := json.Marshal(p)
	if err != nil {
		return snapshotID, layoutID, err
	}
	span, err := putSpan(b, text)
	if err != nil {
		return snapshotID, layoutID, err
	}
	snapshot := object.Snapshot{{Path: pageFile, ID: object.KeyOf(object.KindChunk, text).ID, Size: span.Size}}
	if layout.Snapshot, err = b.PutObject(object.KindSnapshot, snapshot.Encode(), nil); err != nil {
		return snapshotID, layoutID, err
	}
	layout.Files = []object.FileLayout{{Spans: []object.Piece{span}}}
	layoutID, err = b.PutObject(object.KindLayout, layout.Encode(), nil)
	return layout.Snapshot, layoutID, err
}

func putSpan(b *batch.Batch, text []byte) (object.Piece, error) {
	var span object.Span
	for raw := range slices.Chunk(text, object.ChunkSize) {
		id, err := b.PutChunk(raw)
		if err != nil {
			return object.Piece{}, err
		}
		span = append(span, object.Piece{ID: id, Size: int64(len(raw))})
	}
	id, err := b.PutObject(object.KindSpan, span.Encode(), nil)
	return object.Piece{ID: id, Size: int64(len(text))}, err
}

func loadPage(load chunks.Loader, layout object.ID) (*page, error) {
	listing, err := read.LoadListing(load, layout)
	if err != nil {
		return nil, err
	}
	if !IsPage(listing) {
		return nil, chunks.Damaged(object.LayoutKey(layout), errors.New("it is no page of a folder"))
	}
	text, err := Bytes(load, listing.Cuts[0].Spans)
	if err != nil {
		return nil, err
	}
	p := new(page)
	if err = json.Unmarshal(text, p); err == nil {
		err = p.complete()
	}
	if err != nil {
		return nil, chunks.Damaged(object.LayoutKey(layout), err)
	}
	if p.Version != nil {
		p.Version.ID, p.Version.Layout = listing.Snapshot, layout
	}
	return p, nil
}

// complete finishes decoding. A page may come from a remote, so no path in it may lead out of the folder.
func (p *page) complete() error {
	for i := range p.Entries {
		e := &p.Entries[i]
		e.Path, e.Target = string(e.RawPath), string(e.RawTarget)
		e.RawPath, e.RawTarget = nil, nil
		if e.Path != Top && !object.ValidPath(e.Path) || i > 0 && ComparePaths(p.Entries[i-1].Path, e.Path) >= 0 {
			return object.ErrMalformed
		}
	}
	return nil
}

// Bytes reads a small file whole.
func Bytes(load chunks.Loader, spans []object.Piece) (data []byte, err error) {
	for _, piece := range spans {
		span, err := load.Span(piece.ID)
		if err != nil {
			return nil, err
		}
		for _, chunk := range span {
			raw, err := load(object.ChunkKey(chunk.ID))
			if err != nil {
				return nil, err
			}
			data = append(data, raw...)
		}
	}
	return data, nil
}

// Cut says how a file's content was cut.
func (c Content) Cut(load chunks.Loader) (object.FileLayout, error) {
	if c.Tree.IsZero() {
		return object.FileLayout{Spans: c.Spans}, nil
	}
	layout, err := load.Layout(c.Tree)
	if err != nil {
		return object.FileLayout{}, err
	}
	if len(layout.Files) != 1 {
		return object.FileLayout{}, chunks.Damaged(object.LayoutKey(c.Tree), errors.New("it is not the tree of one file"))
	}
	return layout.Files[0], nil
}

// ContentOf returns the Content of a one-file tree.
func ContentOf(load chunks.Loader, tree object.ID) (Content, error) {
	listing, err := read.LoadListing(load, tree)
	if err != nil {
		return Content{}, err
	}
	if !stub.IsContent(listing.Entries) {
		return Content{}, chunks.Damaged(object.LayoutKey(tree), errors.New("it is not the tree of one file"))
	}
	return Content{ID: listing.Entries[0].ID, Size: listing.Entries[0].Size, Tree: tree}, nil
}
