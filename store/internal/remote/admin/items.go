package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"tensorfs/store/internal/folder/holdings"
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
	// ID tells a folder from others of its path, Versions counts its versions, and Own says that it is this store's.
	ID       string `json:"id,omitempty"`
	Versions int    `json:"versions,omitempty"`
	Own      bool   `json:"own,omitempty"`
}

func (c *Catalogue) add(items ...tables.Item) {
	for _, item := range items {
		c.Items++
		if item.Kind == stub.VersionKind {
			c.Versions++
		}
		if item.Time.After(c.Time) {
			c.Time = item.Time
		}
	}
}

// listCatalogues returns those of a remote in the order of names. r is asked which folders are its own.
func listCatalogues(r *repo.Repo, idx *state.Index) ([]Catalogue, error) {
	catalogues, err := listFolders(r, idx)
	if err != nil {
		return nil, err
	}
	byName := map[string]Catalogue{}
	for item, err := range idx.Tables.ItemsOfKinds("") {
		if err != nil {
			return nil, err
		}
		if c := byName[item.Catalogue()]; !holdings.IsOfFolder(item) {
			c.Name = item.Catalogue()
			c.add(item)
			byName[c.Name] = c
		}
	}
	catalogues = slices.AppendSeq(catalogues, maps.Values(byName))
	slices.SortStableFunc(catalogues, func(a, b Catalogue) int { return cmp.Compare(a.Name, b.Name) })
	return catalogues, nil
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

// itemsOf returns the items of a Catalogue that is no folder.
func itemsOf(idx *state.Index, ref string) ([]tables.Item, error) {
	items, err := allItems(idx.Tables)
	if err != nil {
		return nil, err
	}
	items = slices.DeleteFunc(items, func(item tables.Item) bool { return item.Catalogue() != path.Clean(ref) })
	if len(items) == 0 {
		return nil, noCatalogue(ref, idx.Remote.String())
	}
	return items, nil
}

func noCatalogue(ref, where string) error {
	return absent(fmt.Sprintf("%q is not in %s: `tensorfs ls --remote URL @` lists the catalogues and folders of a remote", ref, where))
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
	var removed []Catalogue
	var items []tables.Item
	if holdings.IsRef(ref) {
		removed, items, err = planFolderRemoval(r, idx, ref, func(f *holdings.Folder) ([]tables.Item, error) { return f.Items(), nil })
	} else {
		items, err = itemsOf(idx, ref)
		removed = []Catalogue{{Name: path.Clean(ref)}}
		removed[0].add(items...)
	}
	if err == nil && !dryRun {
		err = PublishRemoval(ctx, idx, items)
	}
	return removed, err
}

// PublishRemoval removes items from a remote, in their order.
func PublishRemoval(ctx context.Context, idx *state.Index, items []tables.Item) error {
	if len(items) == 0 {
		return nil
	}
	// A store may have set the same contents later than the remote knows, so the removal reaches up to now.
	now := time.Now().Unix()
	for some := range slices.Chunk(items, wire.MaxChanges) {
		record := new(wire.Record)
		for _, item := range some {
			record.Removed = append(record.Removed, journal.Item{Kind: item.Kind, Key: item.Key, Time: max(item.Time.Unix(), now)})
		}
		if _, _, err := idx.Publish(ctx, record); err != nil {
			return err
		}
	}
	time.Sleep(min(time.Until(time.Unix(now+1, 0)), time.Second)) // times are in seconds, and what is set next must count as new
	return nil
}
