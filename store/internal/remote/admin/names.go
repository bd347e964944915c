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

// openSynced uses the store's mirror, but creates no store.
func openSynced(ctx context.Context, r *repo.Repo, remote state.Remote) (m *state.Index, found *state.SyncResult, err error) {
	exists, err := r.Exists()
	if err != nil {
		return nil, nil, err
	}
	if exists {
		m, err = state.Open(r, remote)
	} else {
		m, err = state.InMemory(remote)
	}
	if err != nil {
		return nil, nil, err
	}
	found, err = m.SyncExisting(ctx)
	return m, found, err
}

// List returns a remote's names that start with prefix, and all its catalogues. If a
// record is damaged it returns those that it can find, and an ErrDamaged.
func List(ctx context.Context, r *repo.Repo, remote state.Remote, prefix string) (histories []tables.History, _ []Catalogue, err error) {
	m, found, err := openSynced(ctx, r, remote)
	if err != nil {
		return nil, nil, err
	}
	for h, err := range m.Tables.Histories(prefix) {
		if err != nil {
			return nil, nil, err
		}
		histories = append(histories, h)
	}
	items, err := allItems(m.Tables)
	if err != nil {
		return nil, nil, err
	}
	return histories, cataloguesOf(items), checkRecords(m, found)
}

// damage is an ErrDamaged in the words of a remote.
type damage string

func (d damage) Error() string      { return string(d) }
func (damage) Is(target error) bool { return target == chunks.ErrDamaged }

// checkRecords fails if the remote may have names that the mirror lacks.
func checkRecords(m *state.Index, found *state.SyncResult) error {
	for _, flaw := range found.Flaws {
		if !wire.IsTable(flaw.Object) {
			return damage(m.Describe(flaw))
		}
	}
	return nil
}

// Remove removes from a remote every version of NAME, or one with NAME@ID, and returns them.
func Remove(ctx context.Context, r *repo.Repo, remote state.Remote, ref string, dryRun bool) ([]names.Version, error) {
	m, _, err := openSynced(ctx, r, remote)
	if err != nil {
		return nil, err
	}
	versions, err := names.VersionsOf(catalogOf(m), ref)
	if err != nil || dryRun {
		return versions, orAbsent(m, ref, err)
	}
	return remove(ctx, m, versions)
}

// Prune removes from a remote the names under prefix, except the last keep.
func Prune(ctx context.Context, remote state.Remote, prefix string, keep int, dryRun bool) ([]names.Version, error) {
	// A new mirror applies records in the order of their times, and a store's in that in which it met them.
	m, err := state.InMemory(remote)
	if err != nil {
		return nil, err
	}
	if _, err := m.SyncExisting(ctx); err != nil {
		return nil, err
	}
	versions, err := names.AllButLast(m.Tables, prefix, keep)
	if err != nil || dryRun {
		return versions, orAbsent(m, prefix, err)
	}
	return remove(ctx, m, versions)
}

type absent string

func (a absent) Error() string { return string(a) }
func (absent) Unwrap() error   { return chunks.ErrNotFound }

// orAbsent puts an ErrNotFound in the words of a remote.
func orAbsent(m *state.Index, ref string, err error) error {
	if errors.Is(err, chunks.ErrNotFound) {
		return absent(fmt.Sprintf("%q is not in %v: `tensorfs ls --remote URL` lists the names", ref, m.Remote))
	}
	return err
}

// catalogOf resolves names and IDs. Those are in the index, so it needs no objects.
func catalogOf(m *state.Index) names.Source {
	return names.Source{Names: names.NamesIn(m.Tables, m.State), Source: read.NewReader(m.Tables, nil, read.Readahead{})}
}

// remove publishes the removal of versions, which are grouped by name, and returns them.
func remove(ctx context.Context, m *state.Index, versions []names.Version) ([]names.Version, error) {
	names, err := removalsOf(m.Tables, versions)
	if err != nil {
		return nil, err
	}
	for some := range slices.Chunk(names, wire.MaxChanges) {
		if _, _, err := m.Publish(ctx, &wire.Record{Names: some}); err != nil {
			return nil, err
		}
	}
	return versions, nil
}

// removalsOf returns the next turn of each of versions, with no more of it than tells it from others.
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
