package tables

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// History is what the index knows of a name. One without versions is no name.
type History struct {
	Name     string            `json:"-"`
	Versions []journal.Version `json:"versions"` // oldest first
	Times    journal.Times     `json:"times"`
	// Public has no element for a snapshot that is private throughout.
	Public map[object.ID]journal.Public `json:"public,omitempty"`
	// Record is the number of the last record that gave the name a version.
	Record uint64 `json:"record"`
	// removed is the highest counter that the name has had and lost. Only HistoryToChange sets it.
	removed uint64
}

// Current returns the zero version for a name that has none.
func (h History) Current() journal.Version {
	if len(h.Versions) == 0 {
		return journal.Version{}
	}
	return h.Versions[len(h.Versions)-1]
}

// CompareVersions orders the versions of one name, oldest first.
func CompareVersions(a, b journal.Version) int {
	return cmp.Or(cmp.Compare(a.Counter, b.Counter), slices.Compare(a.Snapshot[:], b.Snapshot[:]))
}

// After returns the history as change leaves it.
func (h History) After(change journal.NameChange) History {
	h.Versions, h.Public = slices.Clone(h.Versions), maps.Clone(h.Public)
	h.apply(change)
	return h
}

func (h *History) apply(change journal.NameChange) {
	versions := h.Versions
	if len(change.Remove) > 0 {
		versions = slices.DeleteFunc(versions, func(v journal.Version) bool { return slices.Contains(change.Remove, v.Snapshot) })
	}
	for _, version := range change.Add {
		if i, found := slices.BinarySearchFunc(versions, version, CompareVersions); found {
			versions[i] = version
		} else {
			versions = slices.Insert(versions, i, version)
		}
	}
	h.Versions, h.Times = versions, change.Times
	h.applyPublic(change)
}

func (h *History) applyPublic(change journal.NameChange) {
	for _, snapshot := range change.Remove {
		delete(h.Public, snapshot)
	}
	for snapshot, public := range change.Public {
		if len(public) == 0 {
			delete(h.Public, snapshot)
		} else if h.Public == nil {
			h.Public = map[object.ID]journal.Public{snapshot: public}
		} else {
			h.Public[snapshot] = public
		}
	}
}

// Next returns what to add to make version current: nothing if it is, and a
// replacement if only its layout or origin is new.
func (h History) Next(version journal.Version) []journal.Version {
	current := h.Current()
	if version.Snapshot != current.Snapshot {
		version.Counter = h.NextCounter()
		return []journal.Version{version}
	}
	version.Counter, version.Time, version.Refs = current.Counter, current.Time, current.Refs
	version.Source = cmp.Or(version.Source, current.Source)
	if current.Commit != "" && (current.Commit != version.Commit || version.HFTree == "") {
		version.Commit, version.HFTree = current.Commit, current.HFTree
	}
	if reflect.DeepEqual(version, current) {
		return nil
	}
	return []journal.Version{version}
}

// NextCounter is also above those of removed versions, which a remote may still have.
func (h History) NextCounter() uint64 { return max(h.Current().Counter, h.removed) + 1 }

// Latest returns the newest version that has snapshot.
func (h History) Latest(snapshot object.ID) journal.Version {
	for _, version := range slices.Backward(h.Versions) {
		if version.Snapshot == snapshot {
			return version
		}
	}
	return journal.Version{}
}

// Lacking returns those versions that h does not have.
func (h History) Lacking(versions []journal.Version) []journal.Version {
	return slices.DeleteFunc(slices.Clone(versions), func(v journal.Version) bool {
		_, found := slices.BinarySearchFunc(h.Versions, v, CompareVersions)
		return found
	})
}

// SameSnapshots reports whether two histories show the same trees in the same order.
func (h History) SameSnapshots(other History) bool {
	return slices.EqualFunc(h.Versions, other.Versions, func(a, b journal.Version) bool { return a.Snapshot == b.Snapshot })
}

// ModTime is when entry i of the current snapshot last changed, in Unix seconds.
func (h History) ModTime(i int) int64 {
	if h.Times.Snapshot == h.Current().Snapshot && i < len(h.Times.Ages) {
		return h.Times.Changed - h.Times.Ages[i]
	}
	return h.Times.Changed
}
