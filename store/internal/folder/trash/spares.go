//go:build linux

package trash

import (
	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
	"tensorfs/store/internal/sys/disk"
)

// spareLink stands in an item's key for a stub that is no longer in the folder.
type spareLink struct{}

func (spareLink) String() string { return "spare" }

// Spares returns the items to set in the place of those of stubs that have left their folder.
func Spares(index tables.Reader, keys []string) (spares []journal.Item, err error) {
	for _, key := range keys {
		item, err := index.Item(stub.FileKind, key)
		if err != nil {
			return nil, err
		}
		s, isStub := stub.OfKey(key)
		if !isStub || item.Kind == "" {
			continue
		}
		meta, err := stub.Decode(item.Value)
		if err != nil {
			return nil, err
		}
		meta.Spare = true
		spares = append(spares, journal.Item{Kind: stub.FileKind, Key: stub.Key(s, spareLink{}, meta.FolderID), Value: meta.Encode()})
	}
	return spares, nil
}

// eachSpare tells visit whether the index still knows the spare's content.
func eachSpare(r *repo.Repo, visit func(key string, layout object.ID, meta *stub.Metadata, isKnown bool)) error {
	for item, err := range r.Latest.Items(stub.FileKind, "") {
		if err != nil {
			return err
		}
		s, isStub := stub.OfKey(item.Key)
		if !isStub || len(item.Layouts) > 0 {
			continue
		}
		meta, err := stub.Decode(item.Value)
		if err != nil {
			return err
		}
		isKnown, err := chunks.LocatorOf(r.Indexed).Has(object.LayoutKey(s.Layout))
		if err != nil {
			return err
		}
		visit(item.Key, s.Layout, meta, isKnown)
	}
	return nil
}

func (t *Trash) addSpares(r *repo.Repo) error {
	return eachSpare(r, func(_ string, layout object.ID, meta *stub.Metadata, isKnown bool) {
		if isKnown {
			t.Add(layout, meta.Size)
		}
	})
}

func dropSpares(r *repo.Repo, goes func(meta *stub.Metadata, isKnown bool) bool) error {
	var removals []journal.Item
	if err := eachSpare(r, func(key string, _ object.ID, meta *stub.Metadata, isKnown bool) {
		if goes(meta, isKnown) {
			removals = append(removals, journal.Item{Kind: stub.FileKind, Key: key})
		}
	}); err != nil {
		return err
	}
	return r.RemoveItems(removals)
}

// dropDeadSpares removes those whose content has been freed. They do no harm if there is no room for that.
func dropDeadSpares(r *repo.Repo) error {
	if err := dropSpares(r, func(_ *stub.Metadata, isKnown bool) bool { return !isKnown }); !disk.IsFull(err) {
		return err
	}
	return nil
}

// Forget drops all that a folder has only for undo, and its current version.
func Forget(r *repo.Repo, folderID string) error {
	if err := history.Forget(r, folderID); err != nil {
		return err
	}
	return dropSpares(r, func(meta *stub.Metadata, _ bool) bool { return meta.Owner() == folderID })
}
