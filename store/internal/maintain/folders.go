package maintain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/stub"
	"tensorfs/store/internal/tables"
	"tensorfs/store/internal/tree"
)

// absorbedBy returns the record of the absorbed file that hold stands for, or nil.
func absorbedBy(r *repo.Repo, hold tables.Hold) *stub.Record {
	kind, key := hold.Item()
	if kind != stub.FileKind {
		return nil
	}
	item, err := r.Indexed.Item(kind, key)
	if err != nil {
		return nil // it is asked only for a better message
	}
	record, _ := stub.Decode(item.Value)
	return record
}

func (m *meter) measureFolders(ctx context.Context) error {
	type file struct {
		path   string
		layout object.ID
		size   int64
	}
	folders, paths := map[string][]file{}, map[string]string{}
	for item, err := range m.repo.Indexed.Items(stub.FileKind, "") {
		if err != nil {
			return err
		}
		record, err := stub.Decode(item.Value)
		if err != nil {
			return err
		}
		id := record.Owner()
		paths[id] = record.Folder
		for _, layout := range item.Layouts {
			folders[id] = append(folders[id], file{record.FullPath(), layout, record.Size})
		}
	}
	byPath := func(a, b string) int { return cmp.Or(cmp.Compare(paths[a], paths[b]), cmp.Compare(a, b)) }
	for _, id := range slices.SortedFunc(maps.Keys(folders), byPath) {
		usage := FolderUsage{Path: paths[id], Files: len(folders[id])}
		w := m.newWalk()
		for _, file := range folders[id] {
			if err := ctx.Err(); err != nil {
				return err
			}
			if err := m.tolerate(file.path, w.Visit(object.LayoutKey(file.layout))); err != nil {
				return err
			}
			usage.Size += file.size
		}
		m.census.Logical += usage.Size
		m.census.Folders = append(m.census.Folders, usage)
	}
	return nil
}

// keepAbsorbed holds an absorbed file whose record is lost. A name would show it to everyone who can read a mount.
func keepAbsorbed(record *journal.Record, listing *tree.Listing) (problem string) {
	size := listing.Entries[0].Size
	file := stub.Record{Folder: stub.Recovered, Path: []byte(listing.Layout.Short()), Attr: stub.Attr{Size: size, Mode: syscall.S_IFREG}}
	if len(record.Items) == 0 {
		record.Items = []journal.Item{{Kind: stub.FolderKind, Key: stub.Recovered, Value: []byte(`{"exclude":[],"released":true}`)}}
	}
	record.Items = append(record.Items, journal.Item{
		Kind: stub.FileKind, Key: stub.RecoveredKey(listing.Layout), Value: file.Encode(), Layouts: []object.ID{listing.Layout},
	})
	return fmt.Sprintf("snapshot %s is an absorbed file that had no record: `tensorfs adopt` on its folder shows it again, with the mode 0600", listing.Snapshot.Short())
}
