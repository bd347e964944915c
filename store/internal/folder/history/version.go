package history

import (
	"encoding/json"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Keep is how long a version stays once it is no longer the current one, if there is room.
const Keep = 7 * 24 * time.Hour

// Room is how much old versions may hold on a disk that has so much free.
func Room(free int64) int64 { return free / 10 }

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
	// Inherited is set if the folder has taken it over from an earlier one.
	Inherited bool `json:"inherited,omitempty"`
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

// Forget drops all versions of a folder, and its models. It works on a full disk.
func Forget(r *repo.Repo, folderID string) error {
	return r.Commit(func(record *journal.Record) error {
		for _, kind := range []string{stub.ModelKind, stub.VersionKind} {
			runs, err := runsOf(r.Indexed, kind, func(key string) bool { return strings.HasPrefix(key, folderID+"/") })
			if err != nil {
				return err
			}
			record.Removed = append(record.Removed, runs...)
		}
		return nil
	})
}

// Drop drops versions in one step. It works on a full disk.
func Drop(r *repo.Repo, versions []Version) error {
	if len(versions) == 0 {
		return nil
	}
	goes := map[string]bool{}
	for _, v := range versions {
		goes[v.Key()] = true
	}
	return r.Commit(func(record *journal.Record) (err error) {
		record.Removed, err = runsOf(r.Indexed, stub.VersionKind, func(key string) bool { return goes[key] })
		return err
	})
}

// runsOf returns a removal for each run of items that goes picks.
func runsOf(index tables.Reader, kind string, goes func(key string) bool) (runs []journal.Item, err error) {
	inRun := false
	for item, err := range index.Items(kind, "") {
		if err != nil {
			return nil, err
		}
		if goes(item.Key) && inRun {
			runs[len(runs)-1].Through = item.Key
		} else if inRun = goes(item.Key); inRun {
			runs = append(runs, journal.Item{Kind: kind, Key: item.Key})
		}
	}
	return runs, nil
}

// Inherit adds to a record what gives the versions of one folder to another. Their models are left to its next version.
func Inherit(index tables.Reader, record *journal.Record, from, to string) error {
	for item, err := range index.Items(stub.ModelKind, from+"/") {
		if err != nil {
			return err
		}
		record.Removed = append(record.Removed, journal.Item{Kind: item.Kind, Key: item.Key})
	}
	all, err := Versions(index, from)
	for _, v := range all {
		record.Removed = append(record.Removed, v.Removal())
		v.Folder, v.Inherited = to, true
		record.Items = append(record.Items, v.Item())
	}
	return err
}
