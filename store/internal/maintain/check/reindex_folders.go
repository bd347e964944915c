package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/dustin/go-humanize/english"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// lostFolders is what adopted folders have in the store that nothing holds, now that records are lost.
type lostFolders struct {
	files    []journal.Item
	problems []string
	// versions are by folder ID.
	versions map[string][]history.Version
}

// note takes a Private tree. It passes over a model's, and over the pages that only a version leads to.
func (l *lostFolders) note(load chunks.Loader, listing *read.Listing) error {
	if stub.IsContent(listing.Entries) {
		l.noteAbsorbed(listing)
	}
	if !history.IsPage(listing) {
		return nil
	}
	v, found, err := history.VersionAt(load, listing.Layout)
	if found && tables.CheckItemKey(stub.VersionKind, v.Key()) == nil {
		if l.versions == nil {
			l.versions = map[string][]history.Version{}
		}
		l.versions[v.Folder] = append(l.versions[v.Folder], v)
	}
	if chunks.IsLost(err) {
		return nil
	}
	return err
}

// noteAbsorbed takes an absorbed file whose metadata is lost.
func (l *lostFolders) noteAbsorbed(listing *read.Listing) {
	file := stub.Metadata{Folder: stub.Recovered, Path: []byte(listing.Layout.Short()), Attr: stub.Attr{Size: listing.Entries[0].Size, Mode: syscall.S_IFREG}}
	item := journal.Item{Kind: stub.FileKind, Key: stub.RecoveredKey(listing.Layout), Value: file.Encode()}
	item.Layouts = append(item.Layouts, listing.Layout)
	l.files = append(l.files, item)
	l.problems = append(l.problems, fmt.Sprintf("snapshot %s is an absorbed file that had no record: `tensorfs adopt` on its folder shows it again, with the mode 0600", listing.Snapshot.Short()))
}

// keep adds to record the items that hold it all.
func (l *lostFolders) keep(r *repo.Repo, record *journal.Record, result *Reindexed) error {
	if len(l.files) > 0 {
		record.Items = append(record.Items, journal.Item{Kind: stub.FolderKind, Key: stub.Recovered, Value: []byte(`{"exclude":[],"released":true}`)})
		record.Items = append(record.Items, l.files...)
		result.Problems = append(result.Problems, l.problems...)
	}
	whole := chunks.NewWholeness(r.Disk, r.Indexed)
	for _, folderID := range slices.Sorted(maps.Keys(l.versions)) {
		versions, err := worthKeeping(r, whole, l.versions[folderID])
		if err != nil {
			return err
		} else if len(versions) == 0 {
			continue
		}
		path := versions[0].Path
		if root, err := r.Indexed.Item(stub.FolderKind, folderID); err != nil {
			return err
		} else if root.Kind == "" {
			record.Items = append(record.Items, journal.Item{Kind: stub.FolderKind, Key: folderID, Value: stub.MadeUpFolder(folderID, path)})
		}
		for _, v := range slices.Backward(versions) {
			record.Items = append(record.Items, v.Item())
		}
		result.Problems = append(result.Problems, fmt.Sprintf("the adopted folder %s has got back %s that had no record", path, english.Plural(len(versions), "version", "")))
	}
	return nil
}

// worthKeeping returns a folder's versions, the newest first, without those that had expired and been
// freed in part. An incomplete one that no whole or held one follows is damage, and is kept as such.
func worthKeeping(r *repo.Repo, whole *chunks.Wholeness, versions []history.Version) (kept []history.Version, err error) {
	current, err := history.Current(r.Indexed, versions[0].Folder)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(versions, func(a, b history.Version) int { return cmp.Compare(a.Key(), b.Key()) })
	isFollowed := false
	for _, v := range versions {
		isWhole, err := whole.Of(v.Layout)
		if err != nil {
			return nil, err
		}
		if isWhole || !isFollowed && v.Time.After(current.Time) {
			kept = append(kept, v)
		}
		isFollowed = isFollowed || isWhole
	}
	return kept, nil
}
