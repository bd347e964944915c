package names

import (
	"cmp"
	"encoding/json"
	"iter"
	"path"
	"slices"
	"strings"
	"sync"

	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/read"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/tables"
)

// folderTable is the models of some adopted folders at one moment, in the order of their names.
type folderTable struct {
	models []*namedModel
	// changed is when a model last came, went or changed, in Unix seconds.
	changed int64
	trees   *read.TreeSet
	// bySnapshot returns a version of each snapshot, in the order of IDs.
	bySnapshot func() []Version
}

type adoptedFolder struct {
	id, path string
	order    uint64
	released bool
	models   []*namedModel
}

// namedModel is a model in a folder.
type namedModel struct {
	tables.History
	folder *adoptedFolder
	// home, path and inCache are Home, Path and Name of its current version's FolderModel.
	home, path, inCache string
}

func loadFolderTable(index tables.Reader, scope Scope) (*folderTable, error) {
	shown, err := loadFolders(index, scope)
	if err != nil {
		return nil, err
	}
	t := &folderTable{}
	t.bySnapshot = sync.OnceValue(t.sortBySnapshot)
	if len(shown) > 0 {
		if t.changed, err = index.ItemsChanged(stub.ModelKind); err != nil {
			return nil, err
		}
	}
	if t.models, err = giveNames(index, shown); err != nil {
		return nil, err
	}
	slices.SortFunc(t.models, func(a, b *namedModel) int { return strings.Compare(a.Name, b.Name) })
	var layouts []object.ID
	for _, m := range t.models {
		for _, version := range m.Versions {
			layouts = append(layouts, version.Layout)
		}
	}
	t.trees = read.NewTreeSet(layouts)
	return t, nil
}

// loadFolders returns those in scope, in the order in which the store came to know them.
func loadFolders(index tables.Reader, scope Scope) (shown []*adoptedFolder, err error) {
	for item, err := range index.Items(stub.FolderKind, "") {
		if err != nil {
			return nil, err
		}
		var state struct{ Released bool }
		_ = json.Unmarshal(item.Value, &state) // it only decides between two names
		f := &adoptedFolder{id: item.Key, path: stub.FolderPath(item.Key, item.Value), order: item.Order, released: state.Released}
		if !scope(f.path) {
			continue
		}
		if err := f.loadModels(index); err != nil {
			return nil, err
		}
		shown = append(shown, f)
	}
	slices.SortFunc(shown, func(a, b *adoptedFolder) int { return cmp.Compare(a.order, b.order) })
	return shown, nil
}

func (f *adoptedFolder) loadModels(index tables.Reader) error {
	var all []*FolderModel
	for item, err := range index.Items(stub.ModelKind, f.id+"/") {
		if err != nil {
			return err
		}
		// The folder's next version replaces an item that does not decode.
		if m, err := FolderModelOf(item); err == nil && m.IsWhole() {
			all = append(all, &m)
		}
	}
	slices.SortFunc(all, func(a, b *FolderModel) int {
		return cmp.Or(slices.Compare(a.Home, b.Home), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Version.Counter, b.Version.Counter), slices.Compare(a.Path, b.Path))
	})
	var last *namedModel
	for _, m := range all {
		if isRevision := last != nil && m.Name != "" && m.Name == last.inCache && string(m.Home) == last.home; !isRevision {
			last = &namedModel{folder: f, home: string(m.Home), inCache: m.Name}
			last.Public = map[object.ID]journal.Public{}
			f.models = append(f.models, last)
		}
		last.path, m.Version.Source = string(m.Path), path.Join(f.path, string(m.Path))
		last.Versions = append(last.Versions, m.Version)
		last.Times.Changed = max(last.Times.Changed, m.Changed)
		last.Public[m.Version.Snapshot] = m.Public
	}
	return nil
}

func (t *folderTable) search(name string) (int, bool) {
	return slices.BinarySearchFunc(t.models, name, func(m *namedModel, name string) int { return strings.Compare(m.Name, name) })
}

// find returns nil if no model has that name.
func (t *folderTable) find(name string) *namedModel {
	if i, found := t.search(name); found {
		return t.models[i]
	}
	return nil
}

func (t *folderTable) histories(prefix string) iter.Seq[tables.History] {
	return func(yield func(tables.History) bool) {
		first, _ := t.search(prefix)
		for _, m := range t.models[first:] {
			if !strings.HasPrefix(m.Name, prefix) || !yield(m.History) {
				return
			}
		}
	}
}

func (t *folderTable) sortBySnapshot() (versions []Version) {
	for _, m := range t.models {
		for _, version := range Versions(m.History) {
			version.Folder = m.folder.path
			versions = append(versions, version)
		}
	}
	slices.SortStableFunc(versions, func(a, b Version) int {
		return cmp.Or(slices.Compare(a.Snapshot[:], b.Snapshot[:]), a.Time.Compare(b.Time))
	})
	return slices.CompactFunc(versions, func(a, b Version) bool { return a.Snapshot == b.Snapshot })
}

func (t *folderTable) snapshots(prefix []byte) iter.Seq[Version] {
	return func(yield func(Version) bool) {
		versions := t.bySnapshot()
		first, _ := slices.BinarySearchFunc(versions, prefix, func(v Version, prefix []byte) int { return slices.Compare(v.Snapshot[:], prefix) })
		for _, v := range versions[first:] {
			if !strings.HasPrefix(snapshotOf(v), string(prefix)) || !yield(v) {
				return
			}
		}
	}
}
