package holding

import (
	"iter"
	"slices"

	"tensorfs/store/hub/internal/upstream"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/tables"
)

// Catalogues is a store's, to read.
type Catalogues interface {
	Items(kind, prefix string) iter.Seq2[tables.Item, error]
}

// AccessOf returns the strictest access among the versions of a model. It goes by their commits, which `tag` and `mv` keep.
func AccessOf(store Catalogues, versions []names.Version) (upstream.Access, error) {
	access := upstream.Public
	for _, version := range versions {
		if version.Commit == "" {
			continue
		}
		for item, err := range store.Items(accessKind, version.Commit+"/") {
			if err != nil {
				return upstream.Private, err
			}
			// A private fork has the commits of the public model.
			if version.Source == Scheme+version.Name && item.Key != keyOf(version.Name, version.Commit) {
				continue
			}
			if access = upstream.Gated; upstream.Access(item.Value) != upstream.Gated {
				return upstream.Private, nil
			}
		}
	}
	return access, nil
}

// HasHadRestricted reports whether a gated or private model was ever fetched to a store.
func HasHadRestricted(store Catalogues) (bool, error) {
	for _, err := range store.Items(accessKind, "") {
		return true, err
	}
	return false, nil
}

// NoteAccess gives the access that the upstream now has for a model to all that the store holds of it.
// shown is the commit of which the upstream has said so, or empty.
func (s *Store) NoteAccess(name, shown string, access upstream.Access) error {
	plan := func(index tables.Reader, record *journal.Record) error {
		h, err := index.History(name)
		if err != nil {
			return err
		}
		return planAccess(index, record, name, shown, access, h.Versions)
	}
	// Nearly always nothing has changed, and then no lock is needed.
	var trial journal.Record
	if err := plan(s.repo.Latest, &trial); err != nil || trial.IsEmpty() {
		return err
	}
	return s.repo.Commit(func(record *journal.Record) error { return plan(s.repo.Indexed, record) })
}

// planAccess has a record give access to those versions that came from the upstream's model name, and to the commits with those IDs.
// Of private commits only shown is opened: a history may be squashed before it is published, and another upstream may have the same name.
func planAccess(index tables.Reader, record *journal.Record, name, shown string, access upstream.Access, versions []journal.Version, ids ...string) error {
	for _, version := range versions {
		if CameFrom(version.Source, name) && !slices.Contains(ids, version.Commit) {
			ids = append(ids, version.Commit)
		}
	}
	for _, id := range ids {
		key := keyOf(name, id)
		switch item, err := index.Item(accessKind, key); {
		case err != nil:
			return err
		case upstream.Access(item.Value) == access:
		case upstream.Access(item.Value) == upstream.Private && id != shown:
		case access == upstream.Public:
			record.Removed = append(record.Removed, journal.Item{Kind: accessKind, Key: key})
		default:
			record.Items = append(record.Items, journal.Item{Kind: accessKind, Key: key, Value: []byte(access)})
		}
	}
	return nil
}
