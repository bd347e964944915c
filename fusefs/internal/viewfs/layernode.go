package viewfs

import (
	"context"
	"path"
	"sync/atomic"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// layerNode is what the files and directories of the layer share. Like a
// dirNode it shows whatever is at its path now, but a rename takes it along.
type layerNode struct {
	gofs.Inode
	*mount
	place   atomic.Pointer[place]
	removed atomic.Bool
}

// place has no parent at the top of the layer.
type place struct {
	parent *layerDir
	name   string
}

type layerEmbedder interface {
	gofs.InodeEmbedder
	gofs.NodeAccesser
	gofs.NodeStatfser
	gofs.NodeSetxattrer
	gofs.NodeOnForgetter
	base() *layerNode
}

func (n *layerNode) base() *layerNode { return n }

func (n *layerNode) name() string {
	if at := n.place.Load(); at.parent != nil {
		return path.Join(at.parent.name(), at.name)
	}
	return "."
}

func (n *layerNode) OnForget() { n.renamed.CompareAndDelete(n.StableAttr().Ino, n) }

func (n *layerNode) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	return n.statfs(out)
}

// Access lets in whoever may use the mount.
func (n *layerNode) Access(context.Context, uint32) syscall.Errno { return 0 }

func (n *layerNode) Setxattr(context.Context, string, []byte, uint32) syscall.Errno {
	return syscall.ENOTSUP
}
