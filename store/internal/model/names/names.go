// Package names looks up and changes a store's names, their versions and its catalogue
// items. A lookup may go to the store, to a remote, or to one laid over the other,
// and may also find the models in adopted folders.
package names

import (
	"fmt"
	"iter"

	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Names looks up names and catalogue items.
type Names interface {
	// State changes whenever any answer may have.
	State() (tables.State, error)
	// History returns a history without versions if there is no such name.
	History(name string) (tables.History, error)
	// Histories yields those of the names that start with prefix, in order.
	Histories(prefix string) iter.Seq2[tables.History, error]
	// Snapshots yields the earliest version of each snapshot that a name holds
	// and whose ID starts with prefix, in the order of IDs.
	Snapshots(prefix []byte) iter.Seq2[Version, error]
	// Item returns the zero Item if there is none.
	Item(kind, key string) (tables.Item, error)
	// Items yields those of a catalogue whose keys start with prefix, in order.
	Items(kind, prefix string) iter.Seq2[tables.Item, error]
	// ItemsChanged returns when a catalogue last changed, in Unix seconds.
	ItemsChanged(kind string) (int64, error)
}

// Source is names together with the content that they lead to.
type Source struct {
	Names
	read.Source
	// folders is the part of Names that has the models of adopted folders, if any.
	folders *folders
}

// Local returns a new Source of what has been added to the store r.
func Local(r *repo.Repo) Source { return Source{Names: LocalNames(r), Source: read.Local(r)} }

// LocalNames returns the names of the store r.
func LocalNames(r *repo.Repo) Names { return NamesIn(r.Latest, r.Refresh) }

// NamesIn returns the names in an index. state is a cheaper way to its State.
func NamesIn(index tables.Reader, state func() (tables.State, error)) Names {
	return indexed{index, state}
}

type indexed struct {
	tables.Reader
	state func() (tables.State, error)
}

func (x indexed) State() (tables.State, error) { return x.state() }

func (x indexed) Snapshots(prefix []byte) iter.Seq2[Version, error] {
	return func(yield func(Version, error) bool) {
		var earliest Version
		for first, err := range x.FirstVersions(prefix) {
			if err != nil {
				yield(Version{}, err)
				return
			}
			version := NewVersion(first.Name, first.Version)
			another := version.Snapshot != earliest.Snapshot
			if another && earliest.Name != "" && !yield(earliest, nil) {
				return
			}
			if another || version.Time.Before(earliest.Time) {
				earliest = version
			}
		}
		if earliest.Name != "" {
			yield(earliest, nil)
		}
	}
}

// Model is History for a name that must exist.
func (c Source) Model(name string) (tables.History, error) {
	h, err := c.History(name)
	if err == nil && len(h.Versions) == 0 {
		return h, unknown(name)
	}
	return h, err
}

// unknown returns the ErrNotFound for something that the user has named.
func unknown(ref string) error {
	return fmt.Errorf("%q is %w: `tensorfs ls` lists the names", ref, chunks.ErrNotFound)
}
