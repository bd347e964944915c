package admin

import (
	"cmp"
	"slices"
	"time"

	"tensorfs/store/internal/folder/holdings"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// holder is a version or a catalogue item, which keeps a tree alive.
type holder struct {
	name   string
	layout object.ID
	time   time.Time
	// isOfFolder is set for an adopted folder's version or file.
	isOfFolder bool
}

func holderOf(version names.Version) holder {
	return holder{name: version.Ref(), layout: version.Layout, time: version.Time}
}

func holdersOfItems(items []tables.Item) (holders []holder) {
	for _, item := range items {
		for _, layout := range item.Layouts {
			holders = append(holders, holder{holdings.Describe(item), layout, item.Time, holdings.IsOfFolder(item)})
		}
	}
	return holders
}

// allHolders returns the newest first.
func allHolders(index tables.Reader) ([]holder, error) {
	items, err := allItems(index)
	if err != nil {
		return nil, err
	}
	holders := holdersOfItems(items)
	for h, err := range index.Histories("") {
		if err != nil {
			return nil, err
		}
		for _, version := range names.Versions(h) {
			holders = append(holders, holderOf(version))
		}
	}
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Or(b.time.Compare(a.time), cmp.Compare(b.name, a.name)) })
	return holders, nil
}
