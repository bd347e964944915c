package tables

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"

	"tensorfs/index"
	"tensorfs/store/internal/remote/wire"
	"tensorfs/store/internal/storage/journal"
)

// ApplyRemoteRecord queues a remote's record, which has the given name and size there.
// In whatever order remote indexes apply records, and however often, they come to hold the same trees.
func (w *Writer) ApplyRemoteRecord(name string, size int64, remote *wire.Record) error {
	rows := 1 + rowsPerName*len(remote.Names) + rowsPerItem*(len(remote.Items)+len(remote.Removed))
	trees := append(remote.Trees(), remote.Discarded...)
	rows += len(remote.Claimed) + len(remote.Withdrawn) + len(trees)
	return w.queue(rows, func(tx *index.Tx) error {
		for _, id := range trees {
			if err := tx.Put(recordedTable, id[:], nil); err != nil {
				return err
			}
		}
		if err := markPacks(tx, remote); err != nil {
			return err
		}
		if err := mergeRecord(tx, remote); err != nil {
			return err
		}
		return markSeen(tx, name, size)
	})
}

func markPacks(tx *index.Tx, remote *wire.Record) error {
	for _, name := range remote.Claimed {
		if err := tx.Put(claimedTable, name[:], nil); err != nil {
			return err
		}
	}
	for _, name := range remote.Withdrawn {
		known, err := getNumber(tx, withdrawnTable, name[:])
		if err == nil && (known == 0 || remote.Time < known) {
			err = tx.Put(withdrawnTable, name[:], numberKey(uint64(max(remote.Time, 1))))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func mergeRecord(tx *index.Tx, remote *wire.Record) error {
	state, err := readState(tx)
	if err != nil {
		return err
	}
	state.Applied++
	record := &journal.Record{Number: state.Applied, Time: remote.Time / int64(time.Second)}
	for _, name := range remote.Names {
		state.Applied++ // `rm --keep-last` goes by this order
		state.NamesChanged = max(state.NamesChanged, record.Time)
		if err := mergeName(tx, name, state.Applied); err != nil {
			return err
		}
	}
	for i, item := range remote.Items {
		if err := mergeItem(tx, item, record, i); err != nil {
			return err
		}
	}
	for _, item := range remote.Removed {
		if err := mergeRemoval(tx, item, record); err != nil {
			return err
		}
	}
	return putJSON(tx, metaTable, stateKey, state)
}

// EarliestItem returns the Unix time before which a remote has removed all that was set under a key, or 0.
func (r Reader) EarliestItem(kind, key string) (int64, error) {
	return lookUp(r, func(tx *index.Tx) (int64, error) { return getJSON[int64](tx, earliestTable, itemKey(kind, key)) })
}

func mergeItem(tx *index.Tx, item journal.Item, record *journal.Record, position int) error {
	key := itemKey(item.Kind, item.Key)
	earliest, err := getJSON[int64](tx, earliestTable, key)
	if err != nil || item.Time < earliest {
		return err
	}
	old, err := readItem(tx, key)
	if err != nil || !isLater(Item{Value: item.Value, Layouts: item.Layouts, Time: time.Unix(item.Time, 0)}, old) {
		return err
	}
	return setItem(tx, item, record, position)
}

func mergeRemoval(tx *index.Tx, item journal.Item, record *journal.Record) error {
	key := itemKey(item.Kind, item.Key)
	if err := raiseTo(tx, earliestTable, key, item.Time+1); err != nil {
		return err
	}
	old, err := readItem(tx, key)
	if err != nil || old.Kind == "" || old.Time.Unix() > item.Time {
		return err
	}
	return removeItem(tx, item, record.Number)
}

func turnKey(name string, v journal.Version) []byte {
	return slices.Concat(v.Snapshot[:], numberKey(v.Counter), []byte(name))
}

// Turn returns a version's latest turn at a remote.
func (r Reader) Turn(name string, v journal.Version) (wire.Turn, error) {
	return lookUp(r, func(tx *index.Tx) (wire.Turn, error) {
		return getJSON[wire.Turn](tx, turnTable, turnKey(name, v))
	})
}

func mergeName(tx *index.Tx, remote wire.Name, record uint64) error {
	before, err := readHistory(tx, remote.Name)
	if err != nil {
		return err
	}
	after := slices.Clone(before.Versions)
	for _, version := range remote.Versions {
		if after, err = mergeVersion(tx, after, remote, version); err != nil {
			return err
		}
	}
	if reflect.DeepEqual(after, before.Versions) {
		return nil
	}
	// A change removes all versions of a snapshot, so it adds those again that stay.
	change := journal.NameChange{Name: remote.Name, Times: before.Times}
	for _, version := range remote.Versions {
		change.Remove = append(change.Remove, version.Snapshot)
	}
	change.Add = slices.DeleteFunc(after, func(v journal.Version) bool { return !slices.Contains(change.Remove, v.Snapshot) })
	if shown := before.After(change).Current(); shown.Snapshot != before.Current().Snapshot {
		retired, err := getJSON[int64](tx, retiredTable, retiredKey(remote.Name))
		if err != nil {
			return err
		}
		change.Times.Changed = max(shown.Time, before.Times.Changed+1, retired+1)
	}
	return applyNameChange(tx, change, record)
}

// mergeVersion returns versions after merging one version of a remote's name into them.
func mergeVersion(tx *index.Tx, versions []journal.Version, remote wire.Name, version journal.Version) ([]journal.Version, error) {
	key := turnKey(remote.Name, version)
	turn, err := getJSON[wire.Turn](tx, turnTable, key)
	if err != nil || remote.Turn < turn {
		return versions, err
	}
	if remote.Turn > turn {
		if err := putJSON(tx, turnTable, key, remote.Turn); err != nil {
			return nil, err
		}
	}
	i, found := slices.BinarySearchFunc(versions, version, CompareVersions)
	if found {
		if remote.Turn == turn {
			version = combine(versions[i], version)
		}
		versions = slices.Delete(versions, i, i+1)
	}
	if remote.Turn.IsRemoval() {
		return versions, nil
	}
	return slices.Insert(versions, i, version), nil
}

// combine joins two reports of one version. Stores may have cut it differently,
// and all remote indexes must choose the layout that gc keeps.
func combine(held, remote journal.Version) journal.Version {
	if bytes.Compare(remote.Layout[:], held.Layout[:]) < 0 {
		held.Layout, held.Tensors = remote.Layout, remote.Tensors
	}
	combined, _ := WithRefsOf(held, remote)
	return combined
}

// WithRefsOf returns version with the refs that other adds to it, and with its commit and HFTree if it has none.
func WithRefsOf(version, other journal.Version) (_ journal.Version, changed bool) {
	refs := slices.DeleteFunc(slices.Clone(other.Refs), func(ref string) bool { return slices.Contains(version.Refs, ref) })
	commit := cmp.Or(version.Commit, other.Commit)
	tree := version.HFTree
	if commit == other.Commit {
		tree = cmp.Or(tree, other.HFTree)
	}
	if len(refs) == 0 && commit == version.Commit && tree == version.HFTree {
		return version, false
	}
	refs = append(refs, version.Refs...)
	slices.Sort(refs)
	version.Refs, version.Commit, version.HFTree = refs, commit, tree
	return version, true
}

// Find returns the version of h that has the counter and snapshot of like.
func (h History) Find(like journal.Version) (journal.Version, bool) {
	if i, found := slices.BinarySearchFunc(h.Versions, like, CompareVersions); found {
		return h.Versions[i], true
	}
	return journal.Version{}, false
}

// Catalogue returns what users call the catalogue of an item: an @ and the first word of its kind.
func (i Item) Catalogue() string {
	word, _, _ := strings.Cut(strings.ReplaceAll(i.Kind, "/", "-"), "-")
	return itemMark + word
}
