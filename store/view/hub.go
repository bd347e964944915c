package view

import (
	"cmp"
	"io/fs"
	"slices"

	"tensorfs/store"
	"tensorfs/store/internal/userfiles/hfcache"
)

func (m moment) hub(name string) *Node {
	lookup := func(child string) (*Node, error) {
		name, ok := hfcache.NameOf(child)
		if dir, _ := hfcache.DirName(name); !ok || dir != child {
			return nil, fs.ErrNotExist
		}
		state, err := m.resolve(name)
		if state.model == nil {
			return nil, cmp.Or(err, fs.ErrNotExist)
		}
		return m.repository(child, *state.model), nil
	}
	list := func() (children []*Node, err error) {
		for model, err := range m.store.Models("") {
			if err != nil {
				return nil, err
			}
			if dir, ok := hfcache.DirName(model.Name); ok {
				children = append(children, m.repository(dir, model))
			}
		}
		return children, nil
	}
	return newDir(name, m.changed(), lookup, list)
}

// commitOf gives a version that came from elsewhere the start of its ID as a commit.
func commitOf(version store.Version) string {
	return hfcache.SnapshotName(cmp.Or(version.Commit, version.Snapshot.String()[:40]), version.Refs)
}

// repository has files where a real cache has links into blobs/, as one on Windows does.
func (f *FS) repository(name string, model store.Model) *Node {
	return listedDir(name, model.Changed, func() ([]*Node, error) {
		newest, refs := map[string]store.Version{}, map[string][]byte{}
		for _, version := range model.Versions {
			newest[commitOf(version)] = version
			for _, ref := range version.Refs {
				refs[ref] = []byte(commitOf(version))
			}
		}
		// Where main leads to a part of the model, it does so here too, as in the cache that it came from.
		if current := model.Current(); refs["main"] == nil || !slices.Contains(current.Refs, hfcache.KeptRef) {
			refs["main"] = []byte(commitOf(current))
		}
		var snapshots, trees []*Node
		for commit, version := range newest {
			snapshots = append(snapshots, f.version(commit, version))
			if version.HFTree != "" {
				trees = append(trees, textFile(commit+".json", model.Changed, []byte(version.HFTree)))
			}
		}
		children := []*Node{textDir("refs", model.Changed, refs), fixedDir("snapshots", model.Changed, snapshots)}
		if len(trees) > 0 {
			children = append(children, fixedDir("trees", model.Changed, trees))
		}
		return children, nil
	})
}
