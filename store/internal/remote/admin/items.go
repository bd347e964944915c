package admin

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Catalogue sums up items of a remote.
type Catalogue struct {
	// Name is such as @neuron, or @folder/PATH for an adopted folder.
	Name  string `json:"name"`
	Items int    `json:"items"`
	// Time is when the last of them was set.
	Time time.Time `json:"time"`
}

// groupOf returns the Name of an item's Catalogue.
func groupOf(item tables.Item) string {
	if item.Kind == stub.FolderKind {
		return item.Catalogue() + stub.FolderPath(item.Key, item.Value)
	}
	if file := absorbedFile(item); file != nil {
		return item.Catalogue() + file.Folder
	}
	return item.Catalogue()
}

func cataloguesOf(items []tables.Item) (catalogues []Catalogue) {
	byName := map[string]Catalogue{}
	for _, item := range items {
		name := groupOf(item)
		c := byName[name]
		c.Name, c.Items = name, c.Items+1
		if item.Time.After(c.Time) {
			c.Time = item.Time
		}
		byName[name] = c
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		catalogues = append(catalogues, byName[name])
	}
	return catalogues
}

func allItems(index tables.Reader) (items []tables.Item, err error) {
	for item, err := range index.ItemsOfKinds("") {
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

// itemsOf returns the items of a Catalogue, or for @folder those of all folders.
func itemsOf(idx *state.Index, ref string) ([]tables.Item, error) {
	items, err := allItems(idx.Tables)
	if err != nil {
		return nil, err
	}
	items = slices.DeleteFunc(items, func(item tables.Item) bool { return item.Catalogue() != ref && groupOf(item) != path.Clean(ref) })
	if len(items) == 0 {
		return nil, absent(fmt.Sprintf("%q is not in %v: `tensorfs ls --remote URL @` lists the catalogues", ref, idx.Remote))
	}
	return items, nil
}

// RemoveItems removes from a remote the items of a Catalogue, or for @folder those of all folders.
func RemoveItems(ctx context.Context, r *repo.Repo, remote state.Remote, ref string, dryRun bool) ([]Catalogue, error) {
	idx, _, err := openSynced(ctx, r, remote)
	if err != nil {
		return nil, err
	}
	if ref == Unnamed {
		return discardUnnamed(ctx, idx, dryRun)
	}
	items, err := itemsOf(idx, ref)
	if err != nil || dryRun {
		return cataloguesOf(items), err
	}
	// A store may have set the same contents later than the remote knows, so the removal reaches up to now.
	now := time.Now().Unix()
	for some := range slices.Chunk(items, wire.MaxChanges) {
		record := new(wire.Record)
		for _, item := range some {
			record.Removed = append(record.Removed, journal.Item{Kind: item.Kind, Key: item.Key, Time: max(item.Time.Unix(), now)})
		}
		if _, _, err := idx.Publish(ctx, record); err != nil {
			return nil, err
		}
	}
	time.Sleep(min(time.Until(time.Unix(now+1, 0)), time.Second)) // times are in seconds, and what is set next must count as new
	return cataloguesOf(items), nil
}
