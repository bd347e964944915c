package repo

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// itemID is an item's kind and key.
type itemID [2]string

// dropIncomplete leaves out the versions and items whose packs a copy of the store has missed, and
// puts earlier states in their place. The journal keeps them, so a later rebuild that finds the packs
// brings them back. A version that still has its layout stays, as damage.
func (b *builder) dropIncomplete() error {
	b.whole = chunks.NewWholeness(b.disk, b.index.Reader)
	folders, err := b.incompleteFolders()
	if err != nil {
		return err
	}
	skipped, err := b.skipAbsent(b.suspects())
	if err != nil || len(skipped)+len(folders) == 0 {
		return err
	}
	past, err := b.readPast(skipped, folders)
	if err != nil {
		return err
	}
	for id, order := range skipped {
		if err := b.putEarlierState(past[id], order); err != nil {
			return err
		}
	}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		if err := b.putWholeVersion(folder, past); err != nil {
			return err
		}
	}
	return nil
}

// suspects lists the layouts that last came with a pack which is missing.
func (b *builder) suspects() (layouts []object.ID) {
	sources, incomplete := b.fold.Provenance(), map[uint64]bool{}
	for name := range sources.Missing(setOf(b.packs)) {
		incomplete[sources.Packs[name].Record] = true
	}
	for layout, source := range sources.Layouts {
		if incomplete[source.Arrived] {
			layouts = append(layouts, layout)
		}
	}
	slices.SortFunc(layouts, func(x, y object.ID) int { return slices.Compare(x[:], y[:]) })
	return layouts
}

// skipAbsent skips what holds those of layouts that no pack has. It returns the Order of each item among that.
func (b *builder) skipAbsent(layouts []object.ID) (map[itemID]uint64, error) {
	items := map[itemID]uint64{}
	for _, layout := range layouts {
		_, err := chunks.LocatorOf(b.index.Reader)(object.LayoutKey(layout))
		if err == nil {
			continue
		} else if !errors.Is(err, chunks.ErrAbsent) {
			return nil, err
		}
		for hold, err := range b.index.Holds(layout[:]) {
			var item tables.Item
			if err == nil && hold.IsItem() {
				item, err = b.index.Item(hold.Item())
				items[itemID{item.Kind, item.Key}] = item.Order
			}
			if err == nil {
				err = b.index.Skip(hold)
			}
			if err != nil {
				return nil, err
			}
			b.result.Skipped++
			b.notef("a version of %v is incomplete and was skipped: restore its packs and reindex, or add it again", hold)
		}
	}
	return items, nil
}

// folderOf returns the start that the keys of a folder's versions share.
func folderOf(key string) string { return key[:strings.LastIndex(key, "/")+1] }

// incompleteFolders returns the folders whose newest version is not whole.
func (b *builder) incompleteFolders() (map[string]bool, error) {
	folders, seen := map[string]bool{}, map[string]bool{}
	for item, err := range b.index.Items(tables.VersionKind, "") {
		if err != nil {
			return nil, err
		}
		folder := folderOf(item.Key)
		if seen[folder] {
			continue
		}
		seen[folder] = true
		if whole, err := b.whole.Of(item.Layouts...); err != nil {
			return nil, err
		} else if !whole {
			folders[folder] = true
		}
	}
	return folders, nil
}

// readPast returns the states, oldest first, that the skipped items have had since they were last removed,
// and those of the folders' versions, removed or not. It also reads the records that a rollup has replaced.
func (b *builder) readPast(skipped map[itemID]uint64, folders map[string]bool) (map[itemID][]journal.StoredItem, error) {
	past := map[itemID][]journal.StoredItem{}
	add := func(item journal.StoredItem) {
		id := itemID{item.Kind, item.Key}
		if skipped[id] != 0 || item.Kind == tables.VersionKind && folders[folderOf(item.Key)] {
			past[id] = append(past[id], item)
		}
	}
	_, err := readRecords(b.disk, b.files, 1, b.result.Records, func(record *journal.Record, _ []byte) error {
		for _, item := range record.Removed {
			isSetAgain := func(i journal.Item) bool { return i.Kind == item.Kind && i.Key == item.Key }
			if id := (itemID{item.Kind, item.Key}); past[id] != nil && item.Kind != tables.VersionKind && !slices.ContainsFunc(record.Items, isSetAgain) {
				delete(past, id)
			}
		}
		for i := range record.Items {
			add(tables.FirstState(record, i))
		}
		if c := record.Rollup; c != nil {
			for _, item := range c.Earlier {
				add(journal.StoredItem{Item: item})
			}
			for _, item := range c.Items {
				add(item)
			}
		}
		return nil
	})
	return past, err
}

// newestWhole returns the last of an item's states that is whole, or nil.
func (b *builder) newestWhole(states []journal.StoredItem) (*journal.StoredItem, error) {
	for _, state := range slices.Backward(states) {
		if whole, err := b.whole.Of(state.Layouts...); whole || err != nil {
			return &state, err
		}
	}
	return nil, nil
}

func (b *builder) putEarlierState(states []journal.StoredItem, order uint64) error {
	state, err := b.newestWhole(states)
	if state == nil || err != nil {
		return err
	}
	state.Order = order
	return b.index.PutItem(*state)
}

// putWholeVersion sees that a folder has its newest whole version, which a record that came without its packs may have expired.
func (b *builder) putWholeVersion(folder string, past map[itemID][]journal.StoredItem) error {
	var keys []string
	for id := range past {
		if id[0] == tables.VersionKind && folderOf(id[1]) == folder {
			keys = append(keys, id[1])
		}
	}
	slices.Sort(keys)
	for i, key := range keys {
		version, err := b.newestWhole(past[itemID{tables.VersionKind, key}])
		if err != nil {
			return err
		} else if version == nil {
			continue
		}
		held, err := b.index.Item(version.Kind, version.Key)
		if err != nil {
			return err
		}
		notice := fmt.Sprintf("the newest version of the adopted folder %s is incomplete", strings.TrimSuffix(folder, "/"))
		b.result.incomplete = append(b.result.incomplete, incompleteFolder{notice, keys[:i]})
		if held.Kind != "" {
			return nil
		}
		b.notef("%s, so it has got back its newest whole one, which had expired", notice)
		b.result.Revived = append(b.result.Revived, journal.Item{Kind: version.Kind, Key: version.Key, Value: version.Value, Layouts: version.Layouts})
		return b.index.PutItem(*version)
	}
	return nil
}

// incompleteFolder has the keys of the versions that are newer than a folder's newest whole one.
type incompleteFolder struct {
	notice string
	keys   []string
}
