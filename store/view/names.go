package view

import (
	"errors"
	"io/fs"
	"strings"

	"tensorfs/store"
)

// presenter shows a model as a directory called name, or fails with fs.ErrNotExist.
type presenter func(name string, model store.Model) (*Node, error)

type nameKey struct {
	revision uint64
	name     string
}

// nameState says whether a path is a model, a directory of names, or neither.
// In a folder it may be both, as a run that has its final weights beside its checkpoints.
type nameState struct {
	model    *store.Model
	isPrefix bool
}

// resolve is cached because the kernel asks again at each step of each path.
func (m moment) resolve(name string) (state nameState, err error) {
	key := nameKey{m.Number, name}
	if state, ok := m.names.Get(key); ok {
		return state, nil
	}
	if model, err := m.store.Model(name); err == nil {
		state.model = &model
	} else if !errors.Is(err, store.ErrNotFound) {
		return state, err
	}
	if state.model == nil || state.model.Current().Folder != "" {
		for _, err := range m.store.Models(name + "/") {
			if err != nil {
				return state, err
			}
			state.isPrefix = true
			break
		}
	}
	m.names.Add(key, state)
	return state, nil
}

// namespace is the directory of the names that start with prefix.
func (m moment) namespace(name, prefix string, present presenter) *Node {
	lookup := func(child string) (*Node, error) {
		switch state, err := m.resolve(prefix + child); {
		case err != nil:
			return nil, err
		case state.model != nil && state.isPrefix:
			nested := m.namespace(child, prefix+child+"/", present)
			own, err := present(child, *state.model)
			if errors.Is(err, fs.ErrNotExist) {
				return nested, nil
			} else if err != nil {
				return nil, err
			}
			return mergedDir(own, nested), nil
		case state.model != nil:
			return present(child, *state.model)
		case state.isPrefix:
			return m.namespace(child, prefix+child+"/", present), nil
		}
		return nil, fs.ErrNotExist
	}
	list := func() (children []*Node, err error) {
		seen, isPrefix := map[string]bool{}, map[string]bool{}
		for model, err := range m.store.Models(prefix) {
			if err != nil {
				return nil, err
			}
			child, _, nested := strings.Cut(model.Name[len(prefix):], "/")
			if nested {
				isPrefix[child] = true
			} else if node, err := present(child, model); err == nil {
				children, seen[child] = append(children, node), true
			} else if errors.Is(err, store.ErrDamaged) { // it is listed, so that using it gives the error
				children, seen[child] = append(children, listedDir(child, model.Changed, func() ([]*Node, error) { return nil, err })), true
			} else if !errors.Is(err, fs.ErrNotExist) {
				return nil, err
			}
		}
		for i, child := range children {
			if isPrefix[child.name] {
				children[i] = mergedDir(child, m.namespace(child.name, prefix+child.name+"/", present))
			}
		}
		for child := range isPrefix {
			if !seen[child] {
				children = append(children, m.namespace(child, prefix+child+"/", present))
			}
		}
		return children, nil
	}
	return newDir(name, m.changed(), lookup, list)
}

func (f *FS) model(name string, model store.Model) (*Node, error) {
	return f.tree(model.Current().Layout, model.ModTime).root(name, model.Changed), nil
}

func parseID(name string) (id store.ID, err error) {
	if id.UnmarshalText([]byte(name)) != nil || id.String() != name {
		return id, fs.ErrNotExist
	}
	return id, nil
}

// snapshots takes an ID's first digits too, as commands print those.
func (m moment) snapshots(name string) *Node {
	lookup := func(child string) (*Node, error) {
		version, err := m.store.Snapshot(child)
		if err != nil {
			return nil, err
		}
		return m.version(child, version), nil
	}
	list := func() (children []*Node, err error) {
		for version, err := range m.store.Snapshots() {
			if err != nil {
				return nil, err
			}
			children = append(children, m.version(version.Snapshot.String(), version))
		}
		return children, nil
	}
	return newDir(name, m.changed(), lookup, list)
}

func (f *FS) version(name string, version store.Version) *Node {
	return f.tree(version.Layout, always(version.Time)).root(name, version.Time)
}

func (f *FS) objects(name string) *Node {
	lookup := func(child string) (*Node, error) {
		id, err := parseID(child)
		if err != nil {
			return nil, err
		}
		file, err := f.store.OpenObject(id)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return &Node{name: child, mode: 0o644, size: file.Size(), modTime: epoch, id: id, content: id, tree: f}, nil
	}
	return newDir(name, epoch, lookup, func() ([]*Node, error) { return nil, nil })
}
