package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"tensorfs/store/internal/blobs"
	"tensorfs/store/internal/catalog"
	"tensorfs/store/internal/hubcache"
	"tensorfs/store/internal/journal"
	"tensorfs/store/internal/object"
	"tensorfs/store/internal/repo"
	"tensorfs/store/internal/tables"
	"tensorfs/store/internal/tree"
)

// Imported is the result of adding a Hugging Face cache.
type Imported struct {
	Added []Added `json:"added"`
	// Skipped says what in the cache the store does not hold, and why.
	Skipped []string `json:"skipped"`
}

// AddHubCache adds each revision of each model repository in a Hugging Face cache.
func AddHubCache(ctx context.Context, r *repo.Repo, shown catalog.Catalog, path string, options Options) (Imported, error) {
	cache, err := ReadHubCache(path, options)
	result := Imported{[]Added{}, append([]string{}, cache.Skipped...)}
	if err != nil {
		return result, err
	}
	err = rehearseIf(options.DryRun, r, func(re *rehearsal) error {
		for _, repository := range cache.Repositories {
			for _, revision := range repository.Revisions {
				a := revisionAdder(r, shown, cmp.Or(options.Name, repository.Name), revision, options)
				a.rehearsal = re
				added, err := a.run(ctx)
				if ctx.Err() != nil {
					return ctx.Err()
				}
				if err != nil {
					cause := strings.ReplaceAll(err.Error(), "\n", "; ")
					result.Skipped = append(result.Skipped, fmt.Sprintf("%s at %s: %s", a.name, revision.Commit, cause))
					continue
				}
				result.Added = append(result.Added, added)
			}
		}
		return nil
	})
	return result, err
}

// ReadHubCache lists a cache, and refuses a name for several models.
func ReadHubCache(path string, options Options) (hubcache.Cache, error) {
	cache, err := hubcache.Read(path)
	if err == nil && options.Name != "" && len(cache.Repositories) != 1 {
		err = fmt.Errorf("%s is a Hugging Face cache, whose models keep their own names: leave out %q", path, options.Name)
	}
	return cache, err
}

// AddRevision adds one revision of a cache to a name.
func AddRevision(ctx context.Context, r *repo.Repo, shown catalog.Catalog, name string, revision hubcache.Revision, options Options) (Added, error) {
	return revisionAdder(r, shown, name, revision, options).runAlone(ctx)
}

func revisionAdder(r *repo.Repo, shown catalog.Catalog, name string, revision hubcache.Revision, options Options) *adder {
	a := &adder{repo: r, shown: shown, options: options, name: name, path: revision.Dir, commit: revision.Commit}
	a.mayReplace = func(was journal.Version) error {
		if was.Commit != "" {
			return nil
		}
		return fmt.Errorf("the name came from %s: to replace it, add this repository's directory with a name", cmp.Or(was.Source, "elsewhere"))
	}
	a.place = func(before tables.History, version journal.Version) ([]journal.Version, error) {
		if err := a.checkReplacing(before); err != nil {
			return nil, err
		}
		version.Source, version.Commit, version.Refs = revision.Dir, revision.Commit, refsOf(before, revision)
		others := withoutMovedRefs(before, version)
		return append(others, placeRevision(before.After(journal.NameChange{Add: others}), version)...), nil
	}
	return a
}

// refsOf adds the refs that earlier imports gave a commit, as each cache has only those that it fetched.
func refsOf(h tables.History, revision hubcache.Revision) []string {
	// A pull does not take a moved ref off an older version, so the newest decides.
	commits := map[string]string{}
	for _, known := range h.Versions {
		for _, ref := range known.Refs {
			commits[ref] = known.Commit
		}
	}
	maps.DeleteFunc(commits, func(_, commit string) bool { return commit != revision.Commit })
	refs := slices.AppendSeq(slices.Clone(revision.Refs), maps.Keys(commits))
	slices.Sort(refs)
	return slices.Compact(refs)
}

// withoutMovedRefs returns the versions of other commits that lose a ref to version, without it.
func withoutMovedRefs(h tables.History, version journal.Version) (changed []journal.Version) {
	moved := func(ref string) bool { return slices.Contains(version.Refs, ref) }
	for _, known := range h.Versions {
		if known.Commit != version.Commit && slices.ContainsFunc(known.Refs, moved) {
			known.Refs = slices.DeleteFunc(slices.Clone(known.Refs), moved)
			changed = append(changed, known)
		}
	}
	return changed
}

// placeRevision returns what to add so that a history has version, and shows it if it is main.
func placeRevision(before tables.History, version journal.Version) []journal.Version {
	isMain := slices.Contains(version.Refs, "main")
	for i, known := range slices.Backward(before.Versions) {
		isShown := i == len(before.Versions)-1
		if known.Commit != version.Commit || known.Snapshot != version.Snapshot || isMain && !isShown {
			continue
		}
		version.Counter, version.Time = known.Counter, known.Time
		if reflect.DeepEqual(known, version) {
			return nil
		}
		return []journal.Version{version}
	}
	version.Counter = before.NextCounter()
	shown := before.Current()
	if isMain || !slices.Contains(shown.Refs, "main") {
		return []journal.Version{version}
	}
	// A revision that main has left behind must not show, even for a moment.
	shown.Counter = version.Counter + 1
	return []journal.Version{version, shown}
}

// listingOfCommit returns the newest tree that name has of an upstream commit, or nil.
// A cache holds only some files of a commit, so those of an earlier import are kept.
func listingOfCommit(r *repo.Repo, name, commit string) (*tree.Listing, error) {
	if commit == "" {
		return nil, nil
	}
	h, err := r.Latest.History(name)
	if err != nil {
		return nil, err
	}
	for _, version := range slices.Backward(h.Versions) {
		if version.Commit != commit {
			continue
		}
		listing, err := tree.LoadListing(r.Reader().Load, version.Layout)
		if errors.Is(err, blobs.ErrDamaged) {
			return nil, nil // the import may be what heals it
		}
		return listing, err
	}
	return nil, nil
}

// withEarlier returns a snapshot and its files' cuts, with those entries of earlier added that fit in.
func withEarlier(earlier *tree.Listing, snapshot object.Snapshot, cuts []object.FileLayout) (object.Snapshot, []object.FileLayout) {
	entries := map[string]object.Entry{".": {Type: object.Directory}}
	cutOf := map[string]object.FileLayout{}
	for _, entry := range snapshot {
		entries[entry.Path] = entry
		if entry.IsFile() {
			cutOf[entry.Path], cuts = cuts[0], cuts[1:]
		}
	}
	for i, entry := range earlier.Entries {
		if _, taken := entries[entry.Path]; taken || entries[path.Dir(entry.Path)].Type != object.Directory {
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
