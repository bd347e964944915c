package admin

import (
	"cmp"
	"path"
	"slices"
	"time"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// holder is a version or a catalogue item, which keeps a tree alive.
type holder struct {
	// model and file name it as a check.Damage does. Only an absorbed file has both.
	model, file string
	layout      object.ID
	time        time.Time
}

func (h holder) String() string { return path.Join(h.model, h.file) }

func holderOf(version names.Version) holder {
	return holder{model: version.Ref(), layout: version.Layout, time: version.Time}
}

func holdersOfItems(items []tables.Item) (holders []holder) {
	for _, item := range items {
		h := holder{model: item.Kind + " " + item.Key, time: item.Time}
		if file := absorbedFile(item); file != nil {
			h.model, h.file = groupOf(item), string(file.Path)
		}
		for _, h.layout = range item.Layouts {
			holders = append(holders, h)
		}
	}
	return holders
}

// absorbedFile returns nil for any other item.
func absorbedFile(item tables.Item) *stub.Metadata {
	if item.Kind != stub.FileKind {
		return nil
	}
	file, _ := stub.Decode(item.Value) // one that does not decode goes by its key
	return file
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
	slices.SortStableFunc(holders, func(a, b holder) int { return cmp.Or(b.time.Compare(a.time), cmp.Compare(b.model, a.model)) })
	return holders, nil
}
