//go:build linux

package viewfs

import (
	"cmp"
	"os"
	"path"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
	"tensorfs/store/view"
)

// dirNode is a path, not a content: it shows whatever is there now, so a shell
// that sits in a model sees its next version.
type dirNode struct {
	counted
	parent *dirNode // nil at the root
	path   string
	id     identity
	cached atomic.Pointer[resolvedDir]
}

var _ nodefs.Lister = (*dirNode)(nil)

type resolvedDir struct {
	revision uint64
	node     *view.Node
}

func (t *Tree) newDir(parent *dirNode, path string) *dirNode {
	d := &dirNode{counted: counted{tree: t}, parent: parent, path: path, id: identity{ino: nodefs.Root}}
	if parent != nil {
		d.id = hashOf([]byte(path))
	}
	return d
}

func (d *dirNode) record() handover.Record { return handover.Record{}.Uint(dirKind).Text(d.path) }
func (d *dirNode) index()                  { d.tree.shown[d.id] = d }
func (d *dirNode) unindex()                { delete(d.tree.shown, d.id) }

func (d *dirNode) current() (*view.Node, error) {
	revision, err := d.tree.view.Store().Revision()
	if err != nil {
		return nil, err
	}
	return d.at(revision.Number)
}

func (d *dirNode) at(revision uint64) (node *view.Node, err error) {
	if cached := d.cached.Load(); cached != nil && cached.revision >= revision {
		return cached.node, nil
	}
	if d.parent == nil {
		node, err = d.tree.view.Root()
	} else if node, err = d.parent.at(revision); err == nil {
		node, err = node.Lookup(path.Base(d.path))
	}
	if err != nil {
		return nil, err
	} else if !node.IsDir() {
		return nil, syscall.ENOENT
	}
	d.cached.Store(&resolvedDir{revision, node})
	return node, nil
}

func (d *dirNode) Lookup(c *nodefs.Call, name string) (nodefs.Entry, error) {
	t, childPath := d.tree, path.Join(d.path, name)
	if childPath == t.layerPath {
		return t.lookUpInLayer(c, func() string { return "." })
	}
	found, err := interruptibly(c, t, func() (*view.Node, error) {
		dir, err := d.current()
		if err != nil {
			return nil, err
		}
		return dir.Lookup(name)
	}, nil)
	if err != nil {
		return nodefs.Entry{}, t.errno("lookup", childPath, err)
	}
	id, warm := identityOf(childPath, found), ""
	if stored, isStored := found.ID(); isStored {
		// Each copy is a node of its own: the kernel cannot mix passthrough and cached
		// opens of one node, and would go on serving a copy that has been replaced.
		plain := t.view.Store().WarmCopy(stored, found.Size())
		if info, err := os.Stat(plain); err == nil {
			warm, id.rest = plain, id.rest+uint64(info.ModTime().UnixNano())
		}
	}
	e := nodefs.Entry{Node: d.enter(childPath, id, warm, found), Attr: t.viewAttr(id.ino, found)}
	if found.IsDir() && d.parent == nil {
		e.Timeout = forever
	}
	return e, nil
}

// enter counts a lookup of a child.
func (d *dirNode) enter(path string, id identity, warm string, found *view.Node) node {
	t := d.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	child := t.shown[id]
	if child == nil {
		if found.IsDir() {
			child = t.newDir(d, path)
		} else {
			child = t.newFile(path, id, warm, found)
		}
		t.add(child)
		return child
	}
	child.core().lookups++
	// The same bytes may now be in a version that gc will keep longer.
	if file, isFile := child.(*fileNode); isFile && !file.node.Swap(found).HasOriginOf(found) {
		t.save(file)
	}
	return child
}

func (d *dirNode) List(c *nodefs.Call) ([]fuse.DirEntry, error) {
	children, err := interruptibly(c, d.tree, func() ([]*view.Node, error) {
		dir, err := d.current()
		if err != nil {
			return nil, err
		}
		return dir.List()
	}, nil)
	if err != nil {
		return nil, d.tree.errno("list", d.path, err)
	}
	entries := dots(d.id.ino, cmp.Or(d.parent, d).id.ino)
	for _, child := range children {
		id := identityOf(path.Join(d.path, child.Name()), child)
		entries = append(entries, fuse.DirEntry{Name: child.Name(), Mode: typeBits(child.Mode()), Ino: id.ino})
	}
	return entries, nil
}

func dots(ino, above uint64) []fuse.DirEntry {
	return []fuse.DirEntry{{Name: ".", Mode: syscall.S_IFDIR, Ino: ino}, {Name: "..", Mode: syscall.S_IFDIR, Ino: above}}
}

func (d *dirNode) Attr(c *nodefs.Call) (nodefs.Attr, error) {
	node, err := interruptibly(c, d.tree, d.current, nil)
	if err != nil {
		return nodefs.Attr{}, d.tree.errno("stat", d.path, err)
	}
	return d.tree.viewAttr(d.id.ino, node), nil
}

func (d *dirNode) Access(mask uint32) error {
	if mask&unix.W_OK != 0 {
		return syscall.EROFS
	}
	return nil
}
