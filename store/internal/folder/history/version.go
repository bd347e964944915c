package history

import (
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"time"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// Keep is how long a version stays once it is no longer the current one, if there is room.
const Keep = 7 * 24 * time.Hour

// Version is one state of a folder.
type Version struct {
	// ID is that of the snapshot of its root page, and Layout that of the layout.
	ID     object.ID `json:"id,omitzero"`
	Layout object.ID `json:"layout,omitzero"`
	// Folder is the folder's ID, and Path where that then was.
	Folder string    `json:"folder"`
	Path   string    `json:"path"`
	Time   time.Time `json:"time"`
	// Files and Size count the files whose content it has, and Lacking the entries that have Lacks.
	Files   int   `json:"files"`
	Size    int64 `json:"bytes"`
	Lacking int   `json:"lacking"`
	// Added, Changed and Removed count files and links since the version before.
	Added   int `json:"added"`
	Changed int `json:"changed"`
	Removed int `json:"removed"`
	// Replaced is the most bytes that the version before needs and this one does not.
	Replaced int64 `json:"replaced_bytes"`
}

// Key is that of the version's item. A folder's newest version sorts first.
func (v Version) Key() string {
	return fmt.Sprintf("%s/%016x", v.Folder, math.MaxInt64-v.Time.UnixNano())
}

// Item returns what to commit for the version.
func (v Version) Item() journal.Item {
	value, _ := json.Marshal(v) // it has no field that can fail
	return journal.Item{Kind: stub.VersionKind, Key: v.Key(), Value: value, Layouts: []object.ID{v.Layout}}
}

// Removal returns what to commit to drop the version.
func (v Version) Removal() journal.Item { return journal.Item{Kind: stub.VersionKind, Key: v.Key()} }

// VersionOf decodes an item of stub.VersionKind.
func VersionOf(item tables.Item) (v Version, err error) {
	if err := json.Unmarshal(item.Value, &v); err != nil {
		return v, fmt.Errorf("the version %s of an adopted folder does not decode: %w", item.Key, err)
	}
	return v, nil
}

// VersionAt returns the version whose root is the page with that layout. found is false for any other page.
func VersionAt(load chunks.Loader, layout object.ID) (v Version, found bool, err error) {
	p, err := loadPage(load, layout)
	if err != nil || p.Version == nil {
		return v, false, err
	}
	return *p.Version, true, nil
}

func versions(index tables.Reader, prefix string) iter.Seq2[Version, error] {
	return func(yield func(Version, error) bool) {
		for item, err := range index.Items(stub.VersionKind, prefix) {
			var v Version
			if err == nil {
				v, err = VersionOf(item)
			}
			if !yield(v, err) || err != nil {
				return
			}
		}
	}
}

// Versions returns those of a folder, the newest first.
func Versions(index tables.Reader, folderID string) (all []Version, err error) {
	for v, err := range versions(index, folderID+"/") {
		if err != nil {
			return nil, err
		}
		all = append(all, v)
	}
	return all, nil
}

// Current returns the zero Version for a folder that has none.
func Current(index tables.Reader, folderID string) (Version, error) {
	for v, err := range versions(index, folderID+"/") {
		return v, err
	}
	return Version{}, nil
}

// Old is a version that is not its folder's current one.
type Old struct {
	Version
	// Next is the version that took its place.
	Next Version
}

// Expiry is when the version goes at the latest.
func (o Old) Expiry() time.Time { return o.Next.Time.Add(Keep) }

// OldVersions returns those of all folders. Of each folder's, the newest comes first.
func OldVersions(index tables.Reader) (old []Old, err error) {
	var next Version
	for v, err := range versions(index, "") {
		if err != nil {
			return nil, err
		}
		if v.Folder == next.Folder {
			old = append(old, Old{v, next})
		}
		next = v
	}
	return old, nil
}
