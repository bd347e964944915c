package viewfs

import (
	"cmp"
	"context"
	"os"
	"path"
	"sync/atomic"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/view"
)

// dirNode is a path, not a content: it shows whatever is there now, so a shell
// that sits in a model sees its next version.
type dirNode struct {
	readOnly
	*mount
	parent *dirNode // nil at the root
	path   string
	cached atomic.Pointer[resolvedDir]
}

type resolvedDir struct {
	revision uint64
	node     *view.Node
}

var _ interface {
	gofs.NodeLookuper
	gofs.NodeReaddirer
	gofs.NodeGetattrer
	gofs.NodeStatfser
} = (*dirNode)(nil)

func (d *dirNode) current() (*view.Node, error) {
	revision, err := d.tree.Store().Revision()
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
		node, err = d.tree.Root()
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

func (d *dirNode) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	childPath := path.Join(d.path, name)
	if childPath == d.layerPath {
		return d.enterLayer(ctx, &d.Inode, out)
	}
	node, err := interruptibly(ctx, d.mount, asksToEnd, func() (*view.Node, error) {
		dir, err := d.current()
		if err != nil {
			return nil, err
		}
		return dir.Lookup(name)
	}, nil)
	if err != nil {
		return nil, d.errno("lookup", childPath, err)
	}
	d.fill(&out.Attr, node)
	id, warm := identity(childPath, node), d.warmCopy(node)
	// Each copy is a node of its own: the kernel cannot mix passthrough and cached
	// opens of one node, and would go on serving a copy that has been replaced.
	if info, err := os.Stat(warm); err == nil {
		id.Gen += uint64(info.ModTime().UnixNano())
	} else {
		warm = ""
	}
	if !node.IsDir() {
		out.SetAttrTimeout(forever)
	} else if d.parent == nil {
		out.SetEntryTimeout(forever)
	}
	if known := d.GetChild(name); known != nil && known.StableAttr() == id {
		if file, ok := known.Operations().(*fileNode); ok {
			file.node.Store(node) // the same bytes, in a version that gc will keep longer
		}
		return known, 0
	}
	if node.IsDir() {
		return d.NewInode(ctx, &dirNode{mount: d.mount, parent: d, path: childPath}, id), 0
	}
	file := &fileNode{mount: d.mount, path: childPath, warm: warm}
	file.node.Store(node)
	return d.NewInode(ctx, file, id), 0
}

func (d *dirNode) Readdir(ctx context.Context) (gofs.DirStream, syscall.Errno) {
	children, err := interruptibly(ctx, d.mount, asksToEnd, func() ([]*view.Node, error) {
		dir, err := d.current()
		if err != nil {
			return nil, err
		}
		return dir.List()
	}, nil)
	if err != nil {
		return nil, d.errno("list", d.path, err)
	}
	entries := make([]fuse.DirEntry, 0, len(children)+2)
	entries = append(entries, fuse.DirEntry{Name: ".", Mode: syscall.S_IFDIR, Ino: d.StableAttr().Ino})
	entries = append(entries, fuse.DirEntry{Name: "..", Mode: syscall.S_IFDIR, Ino: cmp.Or(d.parent, d).StableAttr().Ino})
	for _, child := range children {
		id := identity(path.Join(d.path, child.Name()), child)
		entries = append(entries, fuse.DirEntry{Name: child.Name(), Mode: id.Mode, Ino: id.Ino})
	}
	return gofs.NewListDirStream(entries), 0
}

func (d *dirNode) Getattr(ctx context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	node, err := interruptibly(ctx, d.mount, asksToEnd, d.current, nil)
	if err != nil {
		return d.errno("stat", d.path, err)
	}
	d.fill(&out.Attr, node)
	return 0
}

func (d *dirNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno { return d.statfs(out) }

// statfs answers for the disk that holds the store, or will.
func (m *mount) statfs(out *fuse.StatfsOut) syscall.Errno {
	var stat syscall.Statfs_t
	dir := m.tree.Store().Dir()
	for syscall.Statfs(dir, &stat) != nil && dir != "/" {
		dir = path.Dir(dir)
	}
	out.FromStatfsT(&stat)
	out.NameLen = 255
	return 0
}
