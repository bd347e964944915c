package names

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Remove removes every version of NAME, or one with NAME@ID, and returns them.
func Remove(r *repo.Repo, ref string, dryRun bool) ([]Version, error) {
	own := Local(r)
	removed, err := remove(r, dryRun, func() ([]Version, error) { return VersionsOf(own, ref) })
	return removed, orInFolder(err, r, ref, "delete")
}

// VersionsOf returns what a removal of ref covers.
func VersionsOf(own Source, ref string) ([]Version, error) {
	name, _, pinned := strings.Cut(ref, "@")
	h, err := own.Model(name)
	if errors.Is(err, chunks.ErrNotFound) {
		if version, idErr := own.Resolve(ref); idErr == nil && version.Name != "" {
			return nil, fmt.Errorf("%s is an ID, which several names may hold: write %s", ref, version.Ref())
		}
	}
	if err != nil || !pinned {
		return Versions(h), err
	}
	chosen, err := own.Resolve(ref)
	return slices.DeleteFunc(Versions(h), func(v Version) bool { return v.Snapshot != chosen.Snapshot }), err
}

// Prune removes the names under prefix, except the last keep in the order of sortRun.
func Prune(r *repo.Repo, prefix string, keep int, dryRun bool) ([]Version, error) {
	removed, err := remove(r, dryRun, func() ([]Version, error) { return AllButLast(r.Latest, prefix, keep) })
	return removed, orInFolder(err, r, prefix, "delete")
}

// AllButLast returns the versions that Prune removes.
func AllButLast(index tables.Reader, prefix string, keep int) (versions []Version, err error) {
	if !strings.HasSuffix(prefix, "/") || keep < 0 {
		return nil, fmt.Errorf("cannot keep the last %d of %q: that needs a count of 0 or more, and a prefix that ends in a slash", keep, prefix)
	}
	var run []tables.History
	for h, err := range index.Histories(prefix) {
		if err != nil {
			return nil, err
		}
		run = append(run, h)
	}
	if len(run) == 0 {
		return nil, unknown(prefix)
	}
	sortRun(run)
	for _, h := range run[:max(0, len(run)-keep)] {
		versions = append(versions, Versions(h)...)
	}
	return versions, nil
}

// sortRun orders names by when they were last added to, and the steps of a run by their numbers.
func sortRun(run []tables.History) {
	slices.SortFunc(run, func(a, b tables.History) int { return cmp.Compare(a.Record, b.Record) })
	SortSteps(run, nameOf)
}

// remove removes, in one step, the versions that choose returns grouped by name.
func remove(r *repo.Repo, dryRun bool, choose func() ([]Version, error)) ([]Version, error) {
	versions, err := choose()
	if err != nil || dryRun {
		return versions, err
	}
	if err := r.Prepare(); err != nil {
		return nil, err
	}
	if err := r.Commit(func(record *journal.Record) (err error) {
		if versions, err = choose(); err != nil {
			return err
		}
		return planRemovals(r, record, versions)
	}); err != nil {
		return nil, err
	}
	return versions, nil
}

func planRemovals(r *repo.Repo, record *journal.Record, versions []Version) error {
	for len(versions) > 0 {
		name := versions[0].Name
		var change journal.NameChange
		for len(versions) > 0 && versions[0].Name == name {
			change.Remove = append(change.Remove, versions[0].Snapshot)
			versions = versions[1:]
		}
		edit := func(tables.History) (journal.NameChange, error) { return change, nil }
		if _, err := Plan(r, record, name, r.Reader().Load, edit); err != nil {
			return err
		}
	}
	return nil
}
