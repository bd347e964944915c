package add

import (
	"errors"
	"maps"
	"path"
	"slices"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
)

// listingOfCommit returns the newest tree that name has of an upstream commit, or nil.
// A cache holds only some files of a commit, so those of an earlier import are kept.
func listingOfCommit(r *repo.Repo, name, commit string) (*read.Listing, error) {
	if commit == "" {
		return nil, nil
	}
	h, err := r.Latest.History(name)
	version, found := names.OfCommit(h, commit)
	if err != nil || !found {
		return nil, err
	}
	listing, err := read.LoadListing(r.Reader().Load, version.Layout)
	if errors.Is(err, chunks.ErrDamaged) {
		return nil, nil // the import may be what heals it
	}
	return listing, err
}

// withEarlier returns a snapshot and its files' cuts, with those entries of earlier added that fit in.
// A commit does not change, so a link in the place of an earlier file is one that has lost its blob.
func withEarlier(earlier *read.Listing, snapshot object.Snapshot, cuts []object.FileLayout) (object.Snapshot, []object.FileLayout) {
	entries := map[string]object.Entry{".": {Type: object.Directory}}
	cutOf := map[string]object.FileLayout{}
	for _, entry := range snapshot {
		entries[entry.Path] = entry
		if entry.IsFile() {
			cutOf[entry.Path], cuts = cuts[0], cuts[1:]
		}
	}
	for i, entry := range earlier.Entries {
		now, taken := entries[entry.Path]
		if lostBlob := now.Type == object.Link && entry.IsFile(); taken && !lostBlob || entries[path.Dir(entry.Path)].Type != object.Directory {
			continue
		}
		entries[entry.Path] = entry
		if entry.IsFile() {
			cutOf[entry.Path] = *earlier.Cuts[i]
		}
	}
	delete(entries, ".")
	snapshot, cuts = nil, nil
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		snapshot = append(snapshot, entries[name])
		if entries[name].IsFile() {
			cuts = append(cuts, cutOf[name])
		}
	}
	return snapshot, cuts
}
