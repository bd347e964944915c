package store

import (
	"iter"
	"time"

	"tensorfs/store/internal/maintain/usage"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/tables"
)

// Version is one state of a name: its Snapshot and Layout, its size, where it
// came from, and any adopted Folder that it lies in. Its Ref method returns NAME@ID.
type Version = names.Version

// Model is a name with its history.
type Model struct {
	Name string
	// Versions is never empty. The last is the current one.
	Versions []Version
	// Changed is when the name last came to show another version.
	Changed time.Time

	history tables.History
}

func newModel(h tables.History) Model {
	return Model{h.Name, names.Versions(h), time.Unix(h.Times.Changed, 0), h}
}

// described is newModel for a history that may be of a model in a folder.
func (s *Store) described(h tables.History) Model {
	return Model{h.Name, s.shown.Versions(h), time.Unix(h.Times.Changed, 0), h}
}

// Current returns the version that the name shows.
func (m Model) Current() Version { return m.Versions[len(m.Versions)-1] }

// Recency is larger for a model whose current version came later, even within one second.
func (m Model) Recency() int64 { return usage.Recency(m.Current().Time, m.history.Record) }

// ModTime returns when path last changed in tree, which is the current version's.
func (m Model) ModTime(tree *Tree, path string) time.Time {
	if i, found := tree.tree.Entries.Find(path); found {
		return time.Unix(m.history.ModTime(i), 0)
	}
	return m.Changed
}

// Model returns the model called name.
func (s *Store) Model(name string) (Model, error) {
	h, err := s.shown.Model(name)
	if err != nil {
		return Model{}, err
	}
	return s.described(h), nil
}

// Models yields the models whose names start with prefix, in order. If the index
// or the journal is damaged it logs that, and goes on with what can still be read.
func (s *Store) Models(prefix string) iter.Seq2[Model, error] {
	histories := s.shown.Histories(prefix)
	if s.upstream == nil {
		histories = s.shown.Salvaging(s.repo, prefix)
	}
	return func(yield func(Model, error) bool) {
		for h, err := range histories {
			if !yield(s.described(h), err) {
				return
			}
		}
	}
}

// Resolve finds the version that ref means: NAME, NAME@ID or ID, where eight
// or more digits of an ID will do. A name wins over an ID. A snapshot that has
// been removed but not yet collected resolves to a version without a name.
func (s *Store) Resolve(ref string) (Version, error) { return s.shown.Resolve(ref) }

// Snapshot returns the earliest version, of any name, whose ID is the only
// one to start with digits: eight or more in lower case.
func (s *Store) Snapshot(digits string) (Version, error) { return s.shown.Snapshot(digits) }

// Snapshots yields what Snapshot returns for each snapshot that a name holds, in the order of IDs.
func (s *Store) Snapshots() iter.Seq2[Version, error] { return s.shown.Snapshots(nil) }
