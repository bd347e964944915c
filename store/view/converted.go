package view

import (
	"io/fs"
	"path"

	"tensorfs/store"
	"tensorfs/store/view/internal/convert"
)

// Container is a format in which a model's tensors can be shown.
type Container = convert.Container

// The containers.
const (
	Safetensors = convert.Safetensors
	TVM         = convert.TVM
)

type conversionKey struct {
	layout    store.ID
	container Container
}

func (f *FS) converted(container Container) presenter {
	return func(name string, model store.Model) (*Node, error) {
		if model.Current().Tensors == 0 {
			return nil, fs.ErrNotExist
		}
		key := conversionKey{model.Current().Layout, container}
		shown, known := f.convertible.Get(key)
		if !known {
			c, err := f.conversion(key)
			if err != nil {
				return nil, err
			}
			shown = c.Shown > 0
			f.convertible.Add(key, shown)
		}
		if !shown {
			return nil, fs.ErrNotExist
		}
		return treeView{FS: f, conversionKey: key, modTime: model.ModTime}.root(name, model.Changed), nil
	}
}

func (n *Node) openConverted() (File, error) {
	c, err := n.tree.conversion(conversionKey{n.origin.layout, n.origin.container})
	if err != nil {
		return nil, err
	}
	// The node may come from a version of tensorfs that converts otherwise.
	made := c.Made[path.Dir(n.origin.path)][path.Base(n.origin.path)]
	if made == nil || made.Content() != n.content {
		return nil, fs.ErrNotExist
	}
	return opened(made.Open())
}

func (f *FS) conversion(key conversionKey) (*convert.Conversion, error) {
	if c, cached := f.conversions.Get(key); cached {
		return c, nil
	}
	tree, err := f.store.Tree(key.layout)
	if err != nil {
		return nil, err
	}
	c, err := convert.Tree(f.store, tree, key.container, false)
	if err == nil {
		f.conversions.Add(key, c)
	}
	return c, err
}

// Availability says whether a version can be shown in a container.
type Availability struct {
	// Mounted is set if the tree shows it, and Exportable if Export can write it.
	Mounted    bool `json:"mounted"`
	Exportable bool `json:"exportable"`
	// Notes say which tensors stay in their own files, or are shown once for several, and why.
	Notes []string `json:"notes"`
}

// Available reports whether and how version can be shown in container.
func (f *FS) Available(version store.Version, container Container) (Availability, error) {
	tree, err := f.store.Tree(version.Layout)
	if err != nil {
		return Availability{}, err
	}
	mounted, err := convert.Tree(f.store, tree, container, false)
	if err != nil {
		return Availability{}, err
	}
	exported, err := convert.Tree(f.store, tree, container, true)
	if err != nil {
		return Availability{}, err
	}
	notes := mounted.Notes
	if exported.Shown == 0 {
		notes = []string{exported.Refusal().Error()}
	}
	return Availability{mounted.Shown > 0, exported.Shown > 0, append([]string{}, notes...)}, nil
}

// Version returns the directory of any version: as it was added if container
// is empty, and otherwise in that container, where its files have no times.
// It fails with fs.ErrNotExist if the tree could not show it in container.
func (f *FS) Version(version store.Version, container Container) (*Node, error) {
	if container == "" {
		return f.version(".", version), nil
	}
	return f.converted(container)(".", store.Model{Name: version.Name, Versions: []store.Version{version}, Changed: version.Time})
}
