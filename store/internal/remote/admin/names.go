// Package admin lists, removes, collects and checks what a remote holds, with
// no server and no lock. docs/remotes.md says why that is safe.
package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/remote/state"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// openSynced uses the store's remote index, but creates no store.
func openSynced(ctx context.Context, r *repo.Repo, remote state.Remote) (idx *state.Index, found *state.SyncResult, err error) {
	exists, err := r.Exists()
	if err != nil {
		return nil, nil, err
	}
	if exists {
		idx, err = state.Open(r, remote)
	} else {
		idx, err = state.InMemory(remote)
	}
	if err != nil {
		return nil, nil, err
	}
	found, err = idx.SyncExisting(ctx)
	return idx, found, err
}

// List returns a remote's names that start with prefix, and all its catalogues. If a
// record is damaged it returns those that it can find, and an ErrDamaged.
func List(ctx context.Context, r *repo.Repo, remote state.Remote, prefix string) (histories []tables.History, _ []Catalogue, err error) {
	idx, found, err := openSynced(ctx, r, remote)
	if err != nil {
		return nil, nil, err
	}
	for h, err := range idx.Tables.Histories(prefix) {
		if err != nil {
			return nil, nil, err
		}
		histories = append(histories, h)
	}
	catalogues, err := listCatalogues(r, idx)
	if err != nil {
		return nil, nil, err
	}
	return histories, catalogues, checkRecords(idx, found)
}

// damage is an ErrDamaged in the words of a remote.
type damage string

func (d damage) Error() string      { return string(d) }
func (damage) Is(target error) bool { return target == chunks.ErrDamaged }

// checkRecords fails if the remote may have names that the index lacks.
func checkRecords(idx *state.Index, found *state.SyncResult) error {
	for _, flaw := range found.Flaws {
		if !wire.IsTable(flaw.Object) {
			return damage(idx.Describe(flaw))
		}
	}
	return nil
}

// Remove removes from a remote every version of NAME, or one with NAME@ID, and returns them.
func Remove(ctx context.Context, r *repo.Repo, remote state.Remote, ref string, dryRun bool) ([]names.Version, error) {
	idx, _, err := openSynced(ctx, r, remote)
	if err != nil {
		return nil, err
	}
	versions, err := names.VersionsOf(namesOf(idx), ref)
	if err != nil || dryRun {
		return versions, orAbsent(idx, ref, err)
	}
	return remove(ctx, idx, versions)
}

// Prune removes from a remote the names under prefix, except the last keep.
func Prune(ctx context.Context, remote state.Remote, prefix string, keep int, dryRun bool) ([]names.Version, error) {
	// A new index applies records in the order of their times. A store's has applied them in the order in which it met them.
	idx, err := state.InMemory(remote)
	if err != nil {
		return nil, err
	}
	if _, err := idx.SyncExisting(ctx); err != nil {
		return nil, err
	}
	versions, err := names.AllButLast(idx.Tables, prefix, keep)
	if err != nil || dryRun {
		return versions, orAbsent(idx, prefix, err)
	}
	return remove(ctx, idx, versions)
}

type absent string

func (a absent) Error() string { return string(a) }
func (absent) Unwrap() error   { return chunks.ErrNotFound }

// orAbsent puts an ErrNotFound in the words of a remote.
func orAbsent(idx *state.Index, ref string, err error) error {
	if errors.Is(err, chunks.ErrNotFound) {
		return absent(fmt.Sprintf("%q is not in %v: `tensorfs ls --remote URL` lists the names", ref, idx.Remote))
	}
	return err
}

// namesOf resolves names and IDs. Those are in the index, so it needs no objects.
func namesOf(idx *state.Index) names.Source {
	return names.Source{Names: names.NamesIn(idx.Tables, idx.State), Source: read.NewReader(idx.Tables, nil, read.Readahead{})}
}

// remove publishes the removal of versions, which are grouped by name, and returns them.
func remove(ctx context.Context, idx *state.Index, versions []names.Version) ([]names.Version, error) {
	names, err := removalsOf(idx.Tables, versions)
	if err != nil {
		return nil, err
	}
	for some := range slices.Chunk(names, wire.MaxChanges) {
		if _, _, err := idx.Publish(ctx, &wire.Record{Names: some}); err != nil {
			return nil, err
		}
	}
	return versions, nil
}

// removalsOf returns the next turn of each of versions, with only the fields that identify it.
func removalsOf(theirs tables.Reader, versions []names.Version) (listed []wire.Name, err error) {
	for len(versions) > 0 {
		h, err := theirs.History(versions[0].Name)
		if err != nil {
			return nil, err
		}
		end := slices.IndexFunc(versions, func(v names.Version) bool { return v.Name != h.Name })
		if end < 0 {
			end = len(versions)
		}
		for _, held := range h.Versions {
			turn, err := theirs.Turn(h.Name, held)
			if err != nil {
				return nil, err
			}
			isChosen := slices.ContainsFunc(versions[:end], func(v names.Version) bool { return v.Snapshot == held.Snapshot })
			if isChosen && !turn.IsRemoval() {
				listed = wire.AppendVersion(listed, h.Name, journal.Version{Counter: held.Counter, Snapshot: held.Snapshot}, turn+1)
			}
		}
		versions = versions[end:]
	}
	return listed, nil
}
