package usage

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/chunks"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
)

// folder is all that the store holds for an adopted folder.
type folder struct {
	id, path string
	current  history.Version
	old      []history.Old
	absorbed []absorbedFile
	// models are the layouts that its models' items hold.
	models []object.ID
	// walk has found all that it needs now.
	walk *chunks.Walk
}

type absorbedFile struct {
	path   string
	layout object.ID
	size   int64
}

// listFolders returns those in scope that hold anything, in the order of paths.
func (m *meter) listFolders() (shown []*folder, err error) {
	index, all := m.repo.Indexed, map[string]*folder{}
	get := func(id, path string) *folder {
		if all[id] == nil {
			all[id] = &folder{id: id, path: path}
		}
		return all[id]
	}
	for item, err := range index.Items(stub.FolderKind, "") {
		if err != nil {
			return nil, err
		}
		get(item.Key, stub.FolderPath(item.Key, item.Value))
	}
	for item, err := range index.Items(stub.FileKind, "") {
		if err != nil {
			return nil, err
		}
		for _, layout := range item.Layouts { // a spare has none
			meta, err := stub.Decode(item.Value)
			if err != nil {
				return nil, err
			}
			f := get(meta.Owner(), meta.Folder)
			f.absorbed = append(f.absorbed, absorbedFile{meta.FullPath(), layout, meta.Size})
		}
	}
	old, err := history.OldVersions(index)
	if err != nil {
		return nil, err
	}
	for _, version := range old {
		f := get(version.Folder, version.Path)
		f.old = append(f.old, version)
	}
	byPath := func(a, b *folder) int { return cmp.Or(cmp.Compare(a.path, b.path), cmp.Compare(a.id, b.id)) }
	for _, f := range slices.SortedFunc(maps.Values(all), byPath) {
		if err := m.readCurrent(f); err != nil {
			return nil, err
		}
		if !m.scope(f.path) {
			m.hidesFolders = true
		} else if len(f.absorbed) > 0 || !f.current.Layout.IsZero() {
			shown = append(shown, f)
		}
	}
	return shown, nil
}

func (m *meter) readCurrent(f *folder) (err error) {
	for item, err := range m.repo.Indexed.Items(stub.ModelKind, f.id+"/") {
		if err != nil {
			return err
		}
		f.models = append(f.models, item.Layouts...)
	}
	f.current, err = history.Current(m.repo.Indexed, f.id)
	return err
}

// measureFolder makes a holder of what the folder needs besides its models, which are holders already.
func (m *meter) measureFolder(ctx context.Context, f *folder) error {
	usage := FolderUsage{Path: f.path, Files: f.current.Files, Size: f.current.Size}
	trees, err := m.treesIn(f.current, &usage)
	if err := m.tolerate(f.path, err); err != nil {
		return err
	}
	f.walk = m.newWalk()
	var rest []object.ID
	for _, layout := range f.models {
		if !m.inFolder[modelKey{f.path, layout}] {
			rest = append(rest, layout)
		} else if err := ctx.Err(); err != nil {
			return err
		} else {
			_ = f.walk.Visit(object.LayoutKey(layout)) // the model's own walk has met any error
		}
	}
	if !f.current.Layout.IsZero() {
		rest = append(rest, f.current.Layout)
	}
	finder := m.follow(f.walk)
	finder.isPage = func(layout object.ID) bool { _, isFile := trees[layout]; return !isFile }
	for _, file := range f.absorbed {
		if err := ctx.Err(); err != nil {
			return err
		}
		if trees[file.layout]--; trees[file.layout] < 0 { // the version does not have it
			usage.Files, usage.Size = usage.Files+1, usage.Size+file.size
		}
		if err := m.tolerate(file.path, finder.visit(file.layout)); err != nil {
			return err
		}
	}
	reported := len(m.result.Damage) > 0
	for _, layout := range rest {
		// Damage that has been named by its file or its model is met again here.
		if err := finder.visit(layout); !reported || !chunks.IsLost(err) {
			if err := m.tolerate(f.path, err); err != nil {
				return err
			}
		}
	}
	m.note(finder.found)
	f.walk.OnLayout, f.walk.OnObject, f.walk.OnChunk = nil, nil, nil
	if len(f.old) == 0 {
		f.walk = nil
	}
	m.result.Logical += usage.Size
	m.result.Folders = append(m.result.Folders, usage)
	return nil
}

// treesIn counts the files of a version by their one-file trees, and adds up those that are not absorbed.
func (m *meter) treesIn(version history.Version, usage *FolderUsage) (trees map[object.ID]int, err error) {
	trees = map[object.ID]int{}
	tree, err := history.NewPages().Open(m.repo.Reader().Load, version)
	if err != nil {
		return trees, err
	}
	for e, pageErr := range tree.Entries(history.Top) {
		if pageErr != nil {
			err = pageErr
			continue
		}
		if !e.Tree.IsZero() {
			trees[e.Tree]++
		}
		if e.Stamp != "" {
			usage.Unabsorbed += e.Size
		}
	}
	return trees, err
}

// measureOld comes after all holders, and counts what none of them needs.
func (m *meter) measureOld(ctx context.Context, f *folder, usage *FolderUsage, counted map[int]bool) error {
	if f.walk == nil {
		return nil
	}
	f.walk.OnObject = func(entry pack.Entry) {
		if number := m.list.Number(entry.Key); m.object(number).needers == noHolders && !counted[number] {
			counted[number] = true
			usage.OldVersions += entry.Size()
		}
	}
	for _, old := range f.old {
		if err := ctx.Err(); err != nil {
			return err
		}
		// Nothing that is in use needs it, so its damage is left for verify to report.
		if err := f.walk.Visit(object.LayoutKey(old.Layout)); err != nil && !chunks.IsLost(err) {
			return err
		}
	}
	m.result.OldVersions += usage.OldVersions
	return nil
}
