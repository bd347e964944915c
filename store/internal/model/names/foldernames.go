package names

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/blake3"

	"tensorfs/store/internal/storage/tables"
)

// giveNames names the models of folders. An added name wins a clash, and then the
// folder that came first. The loser's name starts with more of its path.
func giveNames(index tables.Reader, folders []*adoptedFolder) (named []*namedModel, err error) {
	if !slices.ContainsFunc(folders, hasModels) {
		return nil, nil
	}
	taken := takenNames{map[string]*adoptedFolder{}, map[string]*adoptedFolder{}}
	for h, err := range index.Histories("") {
		if err != nil {
			return nil, err
		}
		taken.note(h.Name, nil)
	}
	type loser struct {
		*namedModel
		// above is the directory whose path can lengthen its name.
		above string
	}
	var losers []loser
	for f, above := range topsOf(folders) {
		for _, m := range f.models {
			l := loser{m, above}
			if m.inCache == "" {
				m.Name = escape(strings.TrimPrefix(strings.TrimPrefix(path.Join(f.path, m.path), above), "/"))
			} else {
				m.Name, l.above = escape(m.inCache), path.Dir(path.Join(f.path, m.home))
			}
			if !taken.take(m.Name, m) {
				losers = append(losers, l)
			}
			named = append(named, m)
		}
	}
	for _, l := range losers {
		l.Name = taken.takeLonger(l.namedModel, l.above)
	}
	return named, nil
}

func hasModels(f *adoptedFolder) bool { return len(f.models) > 0 }

// topsOf yields each folder with the directory above it from which its names start. That is
// its parent, unless an earlier folder has its base name: the models of two runs must not mix.
func topsOf(folders []*adoptedFolder) iter.Seq2[*adoptedFolder, string] {
	return func(yield func(*adoptedFolder, string) bool) {
		taken := map[string]bool{}
		for _, f := range folders {
			// A folder keeps its name while it is empty, unless it is gone.
			isReplaced := slices.ContainsFunc(folders, func(other *adoptedFolder) bool { return other.path == f.path && hasModels(other) })
			if !hasModels(f) && (f.released || isReplaced) {
				continue
			}
			above := path.Dir(f.path)
			label := path.Base(f.path)
			for ; taken[label] && above != path.Dir(above); above = path.Dir(above) {
				label = path.Base(above) + "/" + label
			}
			if taken[label] = true; !yield(f, above) {
				return
			}
		}
	}
}

// takenNames lets one name lie inside another only if their directories do, in one folder.
// It maps names, and the prefixes above them, to that folder, or to nil.
type takenNames struct{ names, prefixes map[string]*adoptedFolder }

func (t takenNames) note(name string, f *adoptedFolder) {
	t.names[name] = f
	for dir := path.Dir(name); dir != path.Dir(dir); dir = path.Dir(dir) {
		if other, isTaken := t.prefixes[dir]; isTaken && other != f {
			f = nil
		}
		t.prefixes[dir] = f
	}
}

func (t takenNames) take(name string, m *namedModel) bool {
	var f *adoptedFolder
	if m.inCache == "" {
		f = m.folder
	}
	clashes := func(taken map[string]*adoptedFolder, name string) bool {
		other, isTaken := taken[name]
		return isTaken && (f == nil || other != f)
	}
	if _, isTaken := t.names[name]; isTaken || CheckValid(name) != nil || clashes(t.prefixes, name) {
		return false
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if clashes(t.names, dir) {
			return false
		}
	}
	t.note(name, f)
	return true
}

// takeLonger always finds a name: where the path gives none, it makes one of a hash.
func (t takenNames) takeLonger(m *namedModel, above string) string {
	for name := m.Name; above != path.Dir(above); above = path.Dir(above) {
		if name = escape(path.Base(above)) + "/" + name; t.take(name, m) {
			return name
		}
	}
	for try := 0; ; try++ {
		name := fmt.Sprintf("folder-%.4x", blake3.Sum256(fmt.Append(nil, m.folder.id, m.path, try)))
		if t.take(name+"/"+m.Name, m) {
			return name + "/" + m.Name
		} else if t.take(name, m) {
			return name
		}
	}
}

// escape writes what a name cannot have as a URL would.
func escape(text string) string {
	var name strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == '@' || r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&name, "%%%02X", text[0])
		} else {
			name.WriteRune(r)
		}
		text = text[size:]
	}
	return name.String()
}
