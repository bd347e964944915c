// Package local decides what stays on a store's disk, says what is there, and brings back what is not.
package local

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
)

const (
	// smallPack is the size below which an outline would save less than a request for it costs.
	smallPack = 128 << 10
	// largestSettings is the size of the largest JSON file that counts as a model's settings.
	largestSettings = 1 << 20
	// largestHeaders has room for the vocabulary in a GGUF file.
	largestHeaders = 16 << 20
)

// Essentials knows the chunks that listings need: the pages of adopted folders, and the settings and headers of models.
// The zero Essentials knows none yet. It is worth keeping, as it reads each layout only once.
type Essentials struct {
	ofLayout map[object.ID][]object.Key
	all      map[object.Key]bool
}

// Update learns of all the trees that the store has now.
func (e *Essentials) Update(ctx context.Context, r *repo.Repo) error {
	return r.WithoutGC(func() error { return e.update(ctx, r) })
}

// update never asks the backup, which would bring back a pack that a killed gc has deleted and left in the index.
func (e *Essentials) update(ctx context.Context, r *repo.Repo) error {
	ofLayout, all := map[object.ID][]object.Key{}, map[object.Key]bool{}
	load := r.Reader().Load
	for entry, err := range r.Latest.Objects(object.KindLayout, nil) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		keys, isKnown := e.ofLayout[entry.Key.ID]
		if !isKnown {
			if keys, err = essentialsOf(load, entry.Key.ID); errors.Is(err, chunks.ErrDamaged) { // or gc has taken it
				continue
			} else if err != nil {
				return err
			}
		}
		ofLayout[entry.Key.ID] = keys
		for _, key := range keys {
			all[key] = true
		}
	}
	keys := slices.Collect(maps.Keys(all))
	locations, err := r.NewCached().Locations(keys)
	for _, at := range locations {
		for _, base := range chunks.BasesOf(at.Delta) {
			all[base] = true
		}
	}
	e.ofLayout, e.all = ofLayout, all
	return err
}

func essentialsOf(load chunks.Loader, layout object.ID) (keys []object.Key, err error) {
	listing, err := read.LoadListing(load, layout)
	if err != nil {
		return nil, err
	}
	isPage := history.IsPage(listing)
	var pieces []object.Piece
	if isPage {
		if pieces, err = namingFilesOf(load, layout); err != nil {
			return nil, err
		}
	}
	for i, entry := range listing.Entries {
		if entry.IsFile() && (isPage || isSettings(entry)) {
			pieces = append(pieces, listing.Cuts[i].Spans...)
		} else if entry.IsFile() {
			pieces = append(pieces, headersOf(listing.Cuts[i])...)
		}
	}
	for _, piece := range pieces {
		span, err := load.Span(piece.ID)
		if err != nil {
			return nil, err
		}
		for _, chunk := range span {
			keys = append(keys, object.ChunkKey(chunk.ID))
		}
	}
	return keys, nil
}

// namingFile matches those by which the caches of Hugging Face and Ollama name their models.
var namingFile = regexp.MustCompile(`(^|/)(refs|trees|manifests)/`)

// namingFilesOf returns the spans of those among a page's files. Each new version of the folder may read them.
func namingFilesOf(load chunks.Loader, page object.ID) (spans []object.Piece, err error) {
	_, entries, err := history.ReadPage(load, page)
	for _, e := range entries {
		if e.Size <= largestSettings && namingFile.MatchString(e.Path) {
			spans = append(spans, e.Spans...)
		}
	}
	return spans, err
}

// headersOf returns what lies between the tensors of a file in a known format. The converted views read that to be listed.
func headersOf(cut *object.FileLayout) (headers []object.Piece) {
	if cut.Format == "" {
		return nil
	}
	var size int64
	for _, header := range read.HeadersOf(cut) {
		headers, size = append(headers, header.Piece), size+header.Size
	}
	if size > largestHeaders {
		return nil
	}
	return headers
}

// isSettings includes the index of a model's shards, whatever its size.
func isSettings(file object.Entry) bool {
	isIndex := strings.HasSuffix(file.Path, ".index.json") || strings.HasSuffix(file.Path, "-cache.json")
	return isIndex || strings.HasSuffix(file.Path, ".json") && file.Size <= largestSettings
}

// MayHaveOutline reports whether a pack is large enough.
func MayHaveOutline(size int64) bool { return size >= smallPack }

// Outline returns the outline of a local pack, which keeps some more chunks, or nil if the pack is to stay whole.
func (e *Essentials) Outline(r *repo.Repo, name pack.Name, more ...pack.Location) ([]byte, error) {
	size, err := r.Disk.SizeOf(name.Path())
	if err != nil || !MayHaveOutline(size) {
		return nil, err
	}
	file, err := r.Disk.Open(name.Path())
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var kept []pack.Entry
	outline, err := pack.EncodeOutline(name, file, size, func(entry pack.Entry) bool {
		keeps := entry.Key.Kind != object.KindChunk || e.all[entry.Key] || slices.Contains(more, entry.Location)
		if keeps {
			kept = append(kept, entry)
		}
		return keeps
	})
	if outline == nil || err != nil {
		return nil, err
	}
	if !areSound(name, outline, kept) {
		return nil, nil // here parity can still correct them
	}
	return outline, nil
}

// areSound checks the objects of an outline that need no base.
func areSound(name pack.Name, encoded []byte, entries []pack.Entry) bool {
	outline, err := pack.DecodeOutline(name, encoded)
	var data, raw []byte
	for _, entry := range entries {
		if at := entry.Location; err == nil && !at.IsDelta() {
			data = slices.Grow(data[:0], int(at.Length))[:at.Length]
			if _, err = outline.ReadAt(data, at.Offset); err == nil {
				raw, err = chunks.Decode(raw[:0], entry.Key, chunks.PlaceOf(at), data, nil)
			}
		}
	}
	return err == nil
}
