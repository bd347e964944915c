//go:build linux

package viewfs

import (
	"io/fs"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
)

// layerMember is a layerDir or a layerFile.
type layerMember interface {
	node
	nodefs.Writable
	base() *layerNode
	// canShow reports whether the node can stand for what is at its name now.
	canShow(info fs.FileInfo) bool
}

// layerNode is what the files and directories of the layer share. Like a
// dirNode it shows whatever is at its path now, but a rename takes it along.
type layerNode struct {
	counted
	typeBits uint32
	ino      uint64
	place    atomic.Pointer[place]
}

// place has a name as for io/fs.
type place struct {
	name     string
	standing standing
}

// standing says whether a lookup of a node's name gives that node.
type standing uint64

const (
	current standing = iota
	// displaced is a node that could not show what has come to its name.
	displaced
	removed
)

func (t *Tree) newLayerNode(at place, typeBits uint32, ino uint64) layerMember {
	var member layerMember = &layerFile{}
	if typeBits == syscall.S_IFDIR {
		member = &layerDir{}
	}
	n := member.base()
	n.tree, n.typeBits, n.ino = t, typeBits, ino
	n.place.Store(&at)
	return member
}

func (n *layerNode) base() *layerNode { return n }
func (n *layerNode) name() string     { return n.place.Load().name }
func (n *layerNode) isRemoved() bool  { return n.place.Load().standing == removed }

func (n *layerNode) canShow(info fs.FileInfo) bool { return n.typeBits == typeBits(info.Mode()) }

func (n *layerNode) record() handover.Record {
	at := n.place.Load()
	return handover.Record{}.Uint(layerKind).Text(at.name).Uint(uint64(at.standing)).Uint(uint64(n.typeBits)).Uint(n.ino)
}

func (n *layerNode) index() {
	t, at := n.tree, n.place.Load()
	if at.standing == current {
		t.known[at.name] = t.nodes[n.number].(layerMember)
	}
	if n.ino != t.pathIno(at.name) {
		t.renamed[n.ino]++
	}
}

func (n *layerNode) unindex() {
	t, at := n.tree, n.place.Load()
	if at.standing == current {
		delete(t.known, at.name)
	}
	if n.ino != t.pathIno(at.name) {
		if t.renamed[n.ino]--; t.renamed[n.ino] == 0 {
			delete(t.renamed, n.ino)
		}
	}
}

// Access lets in whoever may use the mount.
func (*layerNode) Access(uint32) error { return nil }

func (*layerNode) Setxattr(*nodefs.Call, string, []byte, int) error { return syscall.ENOTSUP }
func (*layerNode) Removexattr(string) error                         { return syscall.ENODATA }

// Link gives the answer of a file system without hard links.
func (*layerNode) Link(*nodefs.Call, string, nodefs.Node) (nodefs.Entry, error) {
	return nodefs.Entry{}, syscall.EPERM
}

func (*layerNode) Mknod(*nodefs.Call, string, *fuse.MknodIn) (nodefs.Entry, error) {
	return nodefs.Entry{}, syscall.ENOTSUP
}

// The kernel asks only a directory for the rest.

func (*layerNode) Remove(*nodefs.Call, string, bool) error { return syscall.ENOTDIR }

func (*layerNode) Mkdir(*nodefs.Call, string, uint32, uint32) (nodefs.Entry, error) {
	return nodefs.Entry{}, syscall.ENOTDIR
}

func (*layerNode) Symlink(*nodefs.Call, string, string) (nodefs.Entry, error) {
	return nodefs.Entry{}, syscall.ENOTDIR
}

func (*layerNode) Create(*nodefs.Call, string, *fuse.CreateIn) (nodefs.Entry, nodefs.Opened, error) {
	return nodefs.Entry{}, nodefs.Opened{}, syscall.ENOTDIR
}

func (*layerNode) Rename(*nodefs.Call, string, nodefs.Writable, string, uint32) error {
	return syscall.ENOTDIR
}
