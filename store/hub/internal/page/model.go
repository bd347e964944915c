package page

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/view"
)

type model struct {
	store.Version
	// Ref is how the visitor's links name this version: by the name alone if it is the current one.
	Ref       string
	IsCurrent bool
	Trail     []crumb
	Figures   reading
	Place     place
	Usage     modelRow

	Family    family
	Relations paged[store.Relation]
	// Nameless is the plain size of its deltas against bases that the page cannot name.
	Nameless int64
	Recipes  []recipe
	// NeedsToken is set if the visitor has given one.
	NeedsToken bool
	Views      []shownView
	Versions   paged[versionRow]
	Files      paged[fileRow]
	// Search narrows Tensors.
	Search  string
	Tensors paged[store.Tensor]
	// Local says how much of it is on the store's disk, unless all is.
	Local string
	// Missing has the first of the files that a partial download lacks.
	Missing paged[string]
	// IsDamaged is set if the list of its files is lost.
	IsDamaged bool
}

// Pin returns the command that keeps this version on the store's disk.
func (m model) Pin() string { return m.Place.command("pin", m.Ref) }

type versionRow struct {
	store.Version
	// Before is the ref of the version before it, if there is one.
	Before  string
	IsShown bool
}

type fileRow struct {
	store.Entry
	Link string
}

type shownView struct {
	Container view.Container
	view.Availability
}

func (s *Site) model(r *http.Request) (m model, err error) {
	query := r.URL.Query()
	if m.Version, err = s.resolve(query.Get("model")); err != nil {
		return m, err
	}
	history, err := s.store.Model(m.Name)
	if err != nil {
		return m, err
	}
	m.Ref = m.Version.Ref()
	if m.IsCurrent = m.Snapshot == history.Current().Snapshot; m.IsCurrent {
		m.Ref = m.Name
	}
	m.Trail, m.Place, m.NeedsToken = trailTo(m.Name), s.place(), r.Header.Get("Authorization") != ""
	m.Versions = paginate(versionRows(history, m.Version), 20, query, "versions")
	if m.Figures, err = s.figures.read(r.Context(), maxWait); err != nil {
		return m, err
	}
	if m.Usage = rowOf(m.Figures, history); m.Usage.Measured {
		m.describeRelations(query)
	}
	share, err := s.store.LocalShare(m.Layout)
	if err != nil {
		return m, err
	}
	m.Local = localNote(share)
	err = s.describeContent(&m, r)
	if m.IsDamaged = errors.Is(err, store.ErrDamaged); m.IsDamaged {
		return m, nil // its other versions and its family are still worth showing
	}
	return m, err
}

func (m *model) describeRelations(query url.Values) {
	var shown []store.Relation
	for _, r := range m.Figures.Related(m.Name) {
		// A relation tells what is in a folder, whose files outside its models are for the owner alone.
		if r.Name == "" || r.Folder && m.Place.IsOpen {
			m.Nameless += r.LeansOn
			continue
		}
		if r.Folder {
			r.Name = m.Figures.folders[slices.IndexFunc(m.Figures.Folders, func(f store.FolderUsage) bool { return f.Path == r.Name })]
		}
		shown = append(shown, r)
	}
	slices.SortFunc(shown, compareRelations)
	m.Relations = paginate(shown, 20, query, "relations")
	m.Family = familyOf(m.Figures.Measurement, m.Usage.ModelUsage)
}

func versionRows(history store.Model, shown store.Version) (rows []versionRow) {
	for i, version := range slices.Backward(history.Versions) {
		row := versionRow{Version: version, IsShown: version.Snapshot == shown.Snapshot}
		if i > 0 {
			row.Before = history.Versions[i-1].Ref()
		}
		rows = append(rows, row)
	}
	return rows
}

func (s *Site) describeContent(m *model, r *http.Request) error {
	query := r.URL.Query()
	tree, err := s.store.Tree(m.Layout)
	if err != nil {
		return err
	}
	m.Files = paginate(fileRows(m.Version, tree), 50, query, "files")
	missing := missingFiles(m.Version, tree)
	m.Missing = paginate(missing, 5, nil, "")

	m.Search = query.Get("q")
	matches := matcher(m.Search)
	tensors := slices.DeleteFunc(tree.Tensors(), func(t store.Tensor) bool { return !matches(t.Name) })
	slices.SortStableFunc(tensors, func(a, b store.Tensor) int { return compareNames(a.Name, b.Name) })
	m.Tensors = paginate(tensors, 25, query, "tensors")

	for _, container := range []view.Container{view.Safetensors, view.TVM} {
		availability, err := s.tree.Available(m.Version, container)
		if err != nil {
			return err
		}
		m.Views = append(m.Views, shownView{container, availability})
	}
	m.Recipes = loading{m, tree, missing, endpointOf(r)}.recipes()
	return nil
}

func fileRows(version store.Version, tree *store.Tree) (rows []fileRow) {
	// As one segment, a name cannot be taken for a route.
	root := "models/" + url.PathEscape(version.Name) + "/resolve/" + version.Snapshot.String() + "/"
	for _, entry := range tree.Entries() {
		if entry.Mode.IsRegular() {
			rows = append(rows, fileRow{entry, root + escapePath(entry.Path)})
		} else if entry.Target != "" {
			rows = append(rows, fileRow{Entry: entry})
		}
	}
	return rows
}

func escapePath(path string) string { return strings.ReplaceAll(url.PathEscape(path), "%2F", "/") }
