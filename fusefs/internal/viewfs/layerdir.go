package viewfs

import (
	"context"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

type layerDir struct {
	layerNode
	// choosing gives lookups that race one node, on which the kernel keeps flocks.
	choosing sync.Mutex
}

var _ interface {
	gofs.NodeLookuper
	gofs.NodeReaddirer
	gofs.NodeGetattrer
	gofs.NodeSetattrer
	gofs.NodeFsyncer
	gofs.NodeCreater
	gofs.NodeMkdirer
	gofs.NodeSymlinker
	gofs.NodeLinker
	gofs.NodeUnlinker
	gofs.NodeRmdirer
	gofs.NodeRenamer
} = (*layerDir)(nil)

func (d *layerDir) Lookup(ctx context.Context, child string, out *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	name := path.Join(d.name(), child)
	info, err := interruptibly(ctx, d.mount, asksToEnd, func() (fs.FileInfo, error) { return d.layer.Lstat(name) }, nil)
	if err != nil {
		return nil, d.layerErrno("lookup", name, err)
	}
	d.fillFromLayer(&out.Attr, info)
	d.choosing.Lock()
	defer d.choosing.Unlock()
	if known := d.known(child); known != nil && known.Mode() == typeBits(info.Mode()) {
		if file, isFile := known.Operations().(*layerFile); !isFile || file.canShow(info) {
			return &known.Inode, 0
		}
	}
	node := d.newChild(ctx, child, info)
	d.AddChild(child, node, true)
	return node, 0
}

// known returns the node that the kernel has for child, if any.
func (d *layerDir) known(child string) *layerNode {
	if inode := d.GetChild(child); inode != nil {
		if node := inode.Operations().(layerEmbedder).base(); *node.place.Load() == (place{d, child}) {
			return node
		}
	}
	return nil
}

// ino gives a path the number that it has, or else one that follows from the
// path alone, so that a file keeps it when it is stored.
func (d *layerDir) ino(child string) uint64 {
	if known := d.known(child); known != nil {
		return known.StableAttr().Ino
	}
	ino := d.layerIno(path.Join(d.name(), child))
	if _, taken := d.renamed.Load(ino); taken {
		return max(2, rand.Uint64()>>1)
	}
	return ino
}

func (d *layerDir) newChild(ctx context.Context, child string, info fs.FileInfo) *gofs.Inode {
	var node layerEmbedder = &layerFile{}
	if info.IsDir() {
		node = &layerDir{}
	}
	node.base().mount = d.mount
	node.base().place.Store(&place{d, child})
	if known := d.known(child); known != nil {
		d.renamed.CompareAndSwap(known.StableAttr().Ino, known, node.base())
	}
	return d.NewInode(ctx, node, gofs.StableAttr{Mode: typeBits(info.Mode()), Ino: d.ino(child), Gen: rand.Uint64()})
}

func (d *layerDir) Readdir(context.Context) (gofs.DirStream, syscall.Errno) {
	children, err := d.layer.List(d.name())
	if err != nil {
		return nil, d.layerErrno("list", d.name(), err)
	}
	above := d.layerIno("..")
	if parent := d.place.Load().parent; parent != nil {
		above = parent.StableAttr().Ino
	}
	entries := []fuse.DirEntry{{Name: ".", Mode: syscall.S_IFDIR, Ino: d.StableAttr().Ino}, {Name: "..", Mode: syscall.S_IFDIR, Ino: above}}
	for _, child := range slices.Sorted(maps.Keys(children)) {
		entries = append(entries, fuse.DirEntry{Name: child, Mode: typeBits(children[child]), Ino: d.ino(child)})
	}
	return gofs.NewListDirStream(entries), 0
}

func (d *layerDir) Getattr(_ context.Context, _ gofs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	info, err := d.layer.Lstat(d.name())
	if err == nil {
		d.fillFromLayer(&out.Attr, info)
	}
	return d.layerErrno("stat", d.name(), err)
}

// Setattr accepts the modes, owners and times that a copy sets, and keeps none.
func (d *layerDir) Setattr(ctx context.Context, _ gofs.FileHandle, _ *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	return d.Getattr(ctx, nil, out)
}

func (d *layerDir) Fsync(context.Context, gofs.FileHandle, uint32) syscall.Errno { return 0 }

func callerOf(ctx context.Context) int {
	if caller, ok := fuse.FromContext(ctx); ok {
		return int(caller.Pid)
	}
	return 0
}

func (d *layerDir) Create(ctx context.Context, child string, flags, mode uint32, out *fuse.EntryOut) (*gofs.Inode, gofs.FileHandle, uint32, syscall.Errno) {
	name := path.Join(d.name(), child)
	file, err := d.layer.OpenFile(name, int(flags)|os.O_CREATE, fs.FileMode(mode).Perm(), callerOf(ctx))
	if err != nil {
		return nil, nil, 0, d.layerErrno("create", name, err)
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return nil, nil, 0, d.layerErrno("create", name, err)
	}
	d.fillFromLayer(&out.Attr, info)
	node := d.newChild(ctx, child, info)
	return node, node.Operations().(*layerFile).attach(file, info, true), 0, 0
}

func (d *layerDir) Mkdir(ctx context.Context, child string, _ uint32, out *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	name := path.Join(d.name(), child)
	if err := d.layer.Mkdir(name); err != nil {
		return nil, d.layerErrno("mkdir", name, err)
	}
	return d.Lookup(ctx, child, out)
}

func (d *layerDir) Symlink(ctx context.Context, target, child string, out *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	name := path.Join(d.name(), child)
	if err := d.layer.Symlink(target, name); err != nil {
		return nil, d.layerErrno("symlink", name, err)
	}
	return d.Lookup(ctx, child, out)
}

// Link gives the answer of a file system without hard links.
func (d *layerDir) Link(context.Context, gofs.InodeEmbedder, string, *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	return nil, syscall.EPERM
}

func (d *layerDir) Unlink(_ context.Context, child string) syscall.Errno {
	name := path.Join(d.name(), child)
	err := d.layer.Remove(name)
	if err == nil {
		d.markRemoved(child)
	}
	return d.layerErrno("remove", name, err)
}

func (d *layerDir) Rmdir(ctx context.Context, child string) syscall.Errno {
	return d.Unlink(ctx, child)
}

func (d *layerDir) markRemoved(child string) {
	if known := d.known(child); known != nil {
		known.removed.Store(true)
	}
}

func (d *layerDir) Rename(_ context.Context, child string, parent gofs.InodeEmbedder, newChild string, flags uint32) syscall.Errno {
	const noReplace = 1 // Linux's RENAME_NOREPLACE
	target, inLayer := parent.(*layerDir)
	if !inLayer {
		return syscall.EROFS
	} else if flags&^noReplace != 0 {
		return syscall.EINVAL
	}
	name := path.Join(d.name(), child)
	err := d.layer.Rename(name, path.Join(target.name(), newChild), flags == 0)
	if err == nil {
		target.markRemoved(newChild)
		if moved := d.known(child); moved != nil {
			d.renamed.Store(moved.StableAttr().Ino, moved)
			moved.place.Store(&place{target, newChild})
		}
	}
	return d.layerErrno("rename", name, err)
}
