package view

import (
	"cmp"
	"io/fs"
	"path"
	"time"

	"tensorfs/store"
	"tensorfs/store/view/internal/convert"
)

// clock gives the modification time of a path in a tree.
type clock func(tree *store.Tree, path string) time.Time

func always(t time.Time) clock { return func(*store.Tree, string) time.Time { return t } }

// treeView shows a stored tree. It and its nodes keep no tree alive, but ask
// the caches each time, as the kernel may remember the nodes of every model.
type treeView struct {
	*FS
	// conversionKey has no container for a tree as it was added.
	conversionKey
	modTime clock
	// exported, if set, is shown in place of the conversion that the key names.
	exported *convert.Conversion
}

func (f *FS) tree(layout store.ID, modTime clock) treeView {
	return treeView{FS: f, conversionKey: conversionKey{layout: layout}, modTime: modTime}
}

// contents also says which files to hide and which to add.
func (v treeView) contents() (*store.Tree, *convert.Conversion, error) {
	tree, err := v.store.Tree(v.layout)
	if err != nil || v.container == "" {
		return tree, cmp.Or(v.exported, &convert.Conversion{}), err
	}
	c, err := v.conversion(v.conversionKey)
	return tree, c, err
}

func (v treeView) root(name string, modTime time.Time) *Node { return v.dir(name, ".", modTime) }

func (v treeView) dir(name, dir string, modTime time.Time) *Node {
	lookup := func(child string) (*Node, error) {
		tree, c, err := v.contents()
		if err != nil {
			return nil, err
		}
		if made := c.Made[dir][child]; made != nil {
			return v.madeNode(dir, child, made, v.modTime(tree, ".")), nil
		}
		if entry, found := tree.Entry(path.Join(dir, child)); found && !c.Hidden[entry.Path] {
			return v.node(tree, entry), nil
		}
		return nil, fs.ErrNotExist
	}
	list := func() (children []*Node, err error) {
		tree, c, err := v.contents()
		if err != nil {
			return nil, err
		}
		for _, entry := range tree.List(dir) {
			if !c.Hidden[entry.Path] {
				children = append(children, v.node(tree, entry))
			}
		}
		for name, made := range c.Made[dir] {
			children = append(children, v.madeNode(dir, name, made, v.modTime(tree, ".")))
		}
		return children, nil
	}
	return newDir(name, modTime, lookup, list)
}

func (v treeView) madeNode(dir, name string, made *convert.File, modTime time.Time) *Node {
	from := origin{layout: v.layout, path: path.Join(dir, name), container: v.container}
	if v.exported != nil {
		from.exported = made
	}
	return &Node{name: name, mode: 0o644, size: made.Size(), modTime: modTime, content: made.Content(), tree: v.FS, origin: from}
}

func (v treeView) node(tree *store.Tree, entry store.Entry) *Node {
	name, modTime := path.Base(entry.Path), v.modTime(tree, entry.Path)
	if entry.Mode.IsDir() {
		return v.dir(name, entry.Path, modTime)
	} else if !entry.Mode.IsRegular() {
		return link(name, modTime, entry.Target)
	}
	from := origin{layout: v.layout, path: entry.Path}
	return &Node{name: name, mode: entry.Mode, size: entry.Size, modTime: modTime, id: entry.ID, content: entry.ID, tree: v.FS, origin: from}
}
