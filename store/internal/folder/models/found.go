package models

import (
	"maps"
	"path"
	"path/filepath"
	"slices"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/storage/journal"
	"tensorfs/store/internal/storage/object"
)

// found is a model, or a revision of one, as it is put together from a version's entries.
type found struct {
	search *search
	// home, path, name, uses and unread are as in names.FolderModel.
	home, path, name string
	uses             map[string]bool
	unread           bool
	// counter, commit, refs and hfTree are as in journal.Version.
	counter        uint64
	commit, hfTree string
	refs           []string

	// top is the directory that the paths of parts are relative to.
	top   string
	parts map[string]part
	// lacks is set if the version does not have all of it.
	lacks bool
	// modified is the time of its newest file.
	modified int64
	// open remembers whether every user can get into a directory from the top of the folder.
	open map[string]bool
}

type part struct {
	object.Entry
	cut      object.FileLayout
	isPublic bool
}

func (s *search) newModel(home, name, top string) *found {
	return &found{search: s, home: home, path: name, top: top, uses: map[string]bool{}, parts: map[string]part{}, open: map[string]bool{}}
}

func (f *found) isWhole() bool { return !f.lacks && len(f.parts) > 0 }

// resolve notes what the model depends on outside its home.
func (f *found) resolve(name string) *history.Entry {
	return f.search.resolve(name, func(through string) {
		if !history.Within(f.home, through) && !history.Within(through, f.home) {
			f.uses[through] = true
		}
	})
}

// add puts an entry under top into the model, as `add` would. needsLinks says that a link without a target leaves a gap.
func (f *found) add(e *history.Entry, needsLinks bool) {
	name, _ := filepath.Rel(f.top, e.Path) // both are clean and relative
	if !e.IsLink() {
		f.addAs(name, e)
		return
	}
	link := part{Entry: object.Entry{Path: name, Type: object.Link, Target: e.Target}}
	switch target := f.resolve(e.Path); {
	case target != nil && target.IsFile():
		f.addAs(name, target)
	case target != nil && history.Within(target.Path, e.Path):
		// It would make a walk endless.
	case target != nil && history.Within(f.top, target.Path):
		link.Target, _ = filepath.Rel(path.Dir(e.Path), target.Path)
		if text := path.Join(path.Dir(name), e.Target); !path.IsAbs(e.Target) && filepath.IsLocal(text) {
			link.Target = e.Target
		}
		link.isPublic = f.isPublic(target)
		f.parts[name] = link
	case needsLinks || sets.IsModelFile(name) || path.Ext(name) == ".json":
		f.lacks = true
	case target == nil:
		f.parts[name] = link
	}
}

// addAs puts a file or a directory into the model under any name.
func (f *found) addAs(name string, e *history.Entry) {
	p := part{Entry: object.Entry{Path: name, Type: object.Directory}, isPublic: f.isPublic(e)}
	switch {
	case e.Lacks != "" && isLog(e.Path):
		return // a model must not go each time that a line is written
	case e.Lacks != "" || e.IsFile() && !e.HasContent():
		f.lacks = true
	case e.IsFile() && !f.lacks:
		var ok bool
		p.cut, ok = f.search.cut(e)
		f.lacks = !ok
		p.Type, p.ID, p.Size = object.File, e.ID, e.Size
		if e.Mode&0o100 != 0 {
			p.Type = object.Executable
		}
		f.modified = max(f.modified, e.Mtime.Sec)
	case !e.IsDir():
		return
	}
	f.parts[name] = p
}

func (f *found) isPublic(e *history.Entry) bool {
	const everyoneReads = 0o044
	return e.Mode&everyoneReads == everyoneReads && f.isOpen(path.Dir(e.Path)) && (!e.IsDir() || f.isOpen(e.Path))
}

func (f *found) isOpen(dir string) bool {
	const everyoneEnters = 0o011
	open, known := f.open[dir]
	if !known {
		e := f.search.entry(dir)
		open = e != nil && e.Mode&everyoneEnters == everyoneEnters && (dir == history.Top || f.isOpen(path.Dir(dir)))
		f.open[dir] = open
	}
	return open
}

// listing is empty for a model that is not whole.
func (f *found) listing() (snapshot object.Snapshot, cuts []object.FileLayout, public journal.Public) {
	if !f.isWhole() {
		return nil, nil, nil
	}
	if top := f.search.entry(f.top); top != nil && f.isPublic(top) {
		public.Set(journal.Top)
	}
	for i, name := range slices.Sorted(maps.Keys(f.parts)) {
		p := f.parts[name]
		snapshot = append(snapshot, p.Entry)
		if p.IsFile() {
			cuts = append(cuts, p.cut)
		}
		if p.isPublic {
			public.Set(i)
		}
	}
	return snapshot, cuts, public
}
