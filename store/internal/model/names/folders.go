package names

import (
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/storage/tables"
)

// Scope says, by its path, whether an adopted folder is shown.
type Scope func(folder string) bool

// AllFolders is the Scope of a store's owner.
func AllFolders(string) bool { return true }

// Shown is Local with the models of all adopted folders. Their layouts are Private.
// They go with their files, so they prove nothing to one who is about to delete.
func Shown(r *repo.Repo) Source { return Local(r).WithFolders(r, AllFolders) }

// WithFolders returns the Source of the store r with the models of the folders
// in scope, and of no others. They hide a remote's names, as added ones do.
func (c Source) WithFolders(r *repo.Repo, scope Scope) Source {
	c.folders = &folders{Names: LocalNames(r), index: r.Latest, scope: scope}
	if l, hasRemote := c.Names.(layered); hasRemote {
		c.Names = layered{c.folders, l.remote}
	} else {
		c.Names = c.folders
	}
	return c
}

// Scope returns what WithFolders was given, or else AllFolders.
func (c Source) Scope() Scope {
	if c.folders == nil {
		return AllFolders
	}
	return c.folders.scope
}

// Versions describes all of a history that c has returned, oldest first.
func (c Source) Versions(h tables.History) []Version {
	versions := Versions(h)
	if m := c.inFolder(h.Name, h.Current().Layout); m != nil {
		for i := range versions {
			versions[i].Folder = m.folder.path
		}
	}
	return versions
}

// inFolder returns nil unless a lookup has found that name and layout in a folder. It asks the store nothing.
func (c Source) inFolder(name string, layout object.ID) *namedModel {
	if c.folders == nil {
		return nil
	}
	last := c.folders.last.Load()
	if last == nil {
		return nil
	}
	m := last.table.find(name)
	if m == nil || !slices.ContainsFunc(m.Versions, func(v journal.Version) bool { return v.Layout == layout }) {
		return nil
	}
	return m
}

// OpenObject also finds the files and tensors of the folders' models that are shown.
func (c Source) OpenObject(id object.ID) (*read.File, error) {
	file, err := c.Source.OpenObject(id)
	if c.folders == nil || !errors.Is(err, chunks.ErrNotFound) {
		return file, err
	}
	table, _, err := c.folders.current()
	if err != nil {
		return nil, err
	}
	return c.OpenPrivate(id, table.trees)
}

// folders adds the models of adopted folders to a store's own Names.
type folders struct {
	Names
	index tables.Reader
	scope Scope

	loading sync.Mutex
	last    atomic.Pointer[tableAt]
}

// tableAt is a table, and the last record after which it is known to be right.
type tableAt struct {
	table   *folderTable
	applied uint64
}

// current costs no more than State while the store does not change.
func (f *folders) current() (*folderTable, tables.State, error) {
	state, err := f.Names.State()
	if err != nil {
		return nil, state, err
	}
	if last := f.last.Load(); last != nil && last.applied >= state.Applied {
		return last.table, state, nil
	}
	f.loading.Lock()
	defer f.loading.Unlock()
	last := f.last.Load()
	if last != nil && len(last.table.models) > 0 && !f.mayHaveChanged(last.applied, state.Applied) {
		f.last.Store(&tableAt{last.table, max(last.applied, state.Applied)})
		return last.table, state, nil
	}
	table, err := loadFolderTable(f.index, f.scope)
	if err == nil {
		f.last.Store(&tableAt{table, state.Applied})
	}
	return table, state, err
}

// mayHaveChanged spares a large table the many records that only absorb a file or keep a version.
func (f *folders) mayHaveChanged(after, upTo uint64) bool {
	const mostRecords, largestRecord = 256, 1 << 20
	if upTo > after+mostRecords {
		return true
	}
	matters := func(item journal.Item) bool { return item.Kind == stub.ModelKind || item.Kind == stub.FolderKind }
	for number := after + 1; number <= upTo; number++ {
		encoded, err := f.index.RecordCopy(number)
		if err != nil || len(encoded) > largestRecord {
			return true
		}
		r, err := journal.Decode(number, encoded)
		if err != nil || r.Reindexed || r.Rollup != nil || len(r.Names) > 0 || slices.ContainsFunc(r.Items, matters) || slices.ContainsFunc(r.Removed, matters) {
			return true
		}
	}
	return false
}

func (f *folders) State() (tables.State, error) {
	table, state, err := f.current()
	if err == nil {
		state.NamesChanged = max(state.NamesChanged, table.changed)
	}
	return state, err
}

func (f *folders) History(name string) (tables.History, error) {
	h, err := f.Names.History(name)
	if len(h.Versions) > 0 || err != nil {
		return h, err
	}
	table, _, err := f.current()
	if err != nil {
		return h, err
	}
	if m := table.find(name); m != nil {
		return m.History, nil
	}
	return h, nil
}

func (f *folders) Histories(prefix string) iter.Seq2[tables.History, error] {
	inFolders := fromTable(f, func(t *folderTable) iter.Seq[tables.History] { return t.histories(prefix) })
	return merge(f.Names.Histories(prefix), inFolders, nameOf)
}

func (f *folders) Snapshots(prefix []byte) iter.Seq2[Version, error] {
	inFolders := fromTable(f, func(t *folderTable) iter.Seq[Version] { return t.snapshots(prefix) })
	return merge(f.Names.Snapshots(prefix), inFolders, snapshotOf)
}

func fromTable[T any](f *folders, list func(*folderTable) iter.Seq[T]) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		table, _, err := f.current()
		if err != nil {
			var none T
			yield(none, err)
			return
		}
		for value := range list(table) {
			if !yield(value, nil) {
				return
			}
		}
	}
}
