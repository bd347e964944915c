package tables

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"tensorfs/index"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// ErrNested occurs when one name would be a directory inside another.
var ErrNested = errors.New("cannot both be names, as one would lie inside the other: rename one")

func readHistory(tx *index.Tx, name string) (History, error) {
	h, err := getJSON[History](tx, nameTable, []byte(name))
	h.Name = name
	return h, err
}

// History returns a history without versions if there is no such name.
func (r Reader) History(name string) (History, error) {
	h, err := lookUp(r, func(tx *index.Tx) (History, error) { return readHistory(tx, name) })
	h.Name = name
	return h, err
}

// HistoryToChange is History for one who will add to it. It fails with
// ErrNested if the name is new and cannot be made.
func (r Reader) HistoryToChange(name string) (History, error) {
	return r.HistoryToChangeWithout(name, nil)
}

// HistoryToChangeWithout is HistoryToChange for a record that removes the names in leaving.
func (r Reader) HistoryToChangeWithout(name string, leaving map[string]bool) (History, error) {
	return lookUp(r, func(tx *index.Tx) (History, error) {
		h, err := readHistory(tx, name)
		if err != nil {
			return h, err
		}
		h.removed, err = getJSON[uint64](tx, metaTable, removedKey(name))
		if err != nil || len(h.Versions) > 0 {
			return h, err
		}
		return h, checkNesting(tx, name, leaving)
	})
}

func checkNesting(tx *index.Tx, name string, leaving map[string]bool) error {
	nested := func(other string) error { return fmt.Errorf("%q and the existing %q %w", name, other, ErrNested) }
	for i, r := range name {
		if r != '/' {
			continue
		}
		above, err := tx.Get(nameTable, []byte(name[:i]))
		if err != nil {
			return err
		}
		if above != nil && !leaving[name[:i]] {
			return nested(name[:i])
		}
	}
	below, err := tx.Scan(nameTable, []byte(name+"/"), nil, len(leaving)+1)
	for _, row := range below {
		if !leaving[string(row.Key)] {
			return nested(string(row.Key))
		}
	}
	return err
}

// Histories yields the histories of the names that start with prefix, in order.
func (r Reader) Histories(prefix string) iter.Seq2[History, error] {
	return list(r, nameTable, []byte(prefix), func(row index.Row) (History, error) {
		h := History{Name: string(row.Key)}
		err := json.Unmarshal(row.Value, &h)
		return h, err
	})
}

// NamedVersion is a version and the name that has it.
type NamedVersion struct {
	Name string
	journal.Version
}

// FirstVersions yields, in the order of snapshot IDs that start with prefix,
// the first version with which each name had that snapshot.
func (r Reader) FirstVersions(prefix []byte) iter.Seq2[NamedVersion, error] {
	return list(r, snapshotTable, prefix, func(row index.Row) (NamedVersion, error) {
		named := NamedVersion{Name: string(row.Key[len(object.ID{}):])}
		err := json.Unmarshal(row.Value, &named.Version)
		return named, err
	})
}

// RetiredTime returns the latest time that a removed name showed at any path
// that name could come to show.
func (r Reader) RetiredTime(name string) (int64, error) {
	return lookUp(r, func(tx *index.Tx) (int64, error) { return getJSON[int64](tx, retiredTable, retiredKey(name)) })
}

// retiredKey groups the names that could come to show the same path.
func retiredKey(name string) []byte {
	first, _, _ := strings.Cut(name, "/")
	return []byte(first)
}

// removedKey leads, in metaTable, to the highest counter that a name has lost.
func removedKey(name string) []byte { return []byte("removed " + name) }

func applyNameChange(tx *index.Tx, change journal.NameChange, record uint64) error {
	before, err := readHistory(tx, change.Name)
	if err != nil {
		return err
	}
	after := before.After(change)
	if len(after.Versions) > len(before.Versions) {
		after.Record = cmp.Or(change.AddedIn, record)
	}
	if highest := before.Current().Counter; highest > after.Current().Counter {
		if err := raiseTo(tx, metaTable, removedKey(change.Name), highest); err != nil {
			return err
		}
	}
	if err := moveHolds(tx, change, before, after); err != nil {
		return err
	}
	if len(after.Versions) > 0 {
		return putJSON(tx, nameTable, []byte(change.Name), after)
	}
	if err := raiseTo(tx, retiredTable, retiredKey(change.Name), before.Times.Changed); err != nil {
		return err
	}
	return tx.Delete(nameTable, []byte(change.Name))
}

// raiseTo sets a number unless it is higher already.
func raiseTo[T int64 | uint64](tx *index.Tx, table index.Bucket, key []byte, number T) error {
	old, err := getJSON[T](tx, table, key)
	if err != nil {
		return err
	}
	return putJSON(tx, table, key, max(old, number))
}

// moveHolds brings holdTable and snapshotTable from before to after.
func moveHolds(tx *index.Tx, change journal.NameChange, before, after History) error {
	// Only the snapshots that the change names can have gained or lost a holder.
	touched := func(v journal.Version) bool {
		return slices.Contains(change.Remove, v.Snapshot) ||
			slices.ContainsFunc(change.Add, func(added journal.Version) bool { return added.Snapshot == v.Snapshot })
	}
	for _, version := range before.Versions {
		if !touched(version) {
			continue
		}
		if err := tx.Delete(holdTable, join(version.Layout[:], change.Name)); err != nil {
			return err
		}
		if err := tx.Delete(snapshotTable, join(version.Snapshot[:], change.Name)); err != nil {
			return err
		}
	}
	for _, version := range slices.Backward(after.Versions) {
		if !touched(version) {
			continue
		}
		if err := putHold(tx, change.Name, version); err != nil {
			return err
		}
	}
	return nil
}

// putHold is called for later versions first, so that snapshotTable has the earliest.
func putHold(tx *index.Tx, name string, version journal.Version) error {
	if err := tx.Put(holdTable, join(version.Layout[:], name), nil); err != nil {
		return err
	}
	return putJSON(tx, snapshotTable, join(version.Snapshot[:], name), version)
}
