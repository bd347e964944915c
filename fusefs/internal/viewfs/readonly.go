package viewfs

import (
	"context"
	"syscall"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// readOnly refuses every change. The mount as a whole is not read-only, and
// go-fuse lets an unlink that a node does not handle succeed.
type readOnly struct{ gofs.Inode }

var _ interface {
	gofs.NodeAccesser
	gofs.NodeFsyncer
	gofs.NodeSetattrer
	gofs.NodeSetxattrer
	gofs.NodeRemovexattrer
	gofs.NodeCreater
	gofs.NodeMkdirer
	gofs.NodeMknoder
	gofs.NodeLinker
	gofs.NodeSymlinker
	gofs.NodeUnlinker
	gofs.NodeRmdirer
	gofs.NodeRenamer
} = (*readOnly)(nil)

func (r *readOnly) Access(_ context.Context, mask uint32) syscall.Errno {
	if mask&unix.W_OK != 0 {
		return syscall.EROFS
	}
	if file, ok := r.Operations().(*fileNode); ok && mask&unix.X_OK != 0 && file.node.Load().Mode()&0o100 == 0 {
		return syscall.EACCES
	}
	return 0
}

func (*readOnly) Fsync(context.Context, gofs.FileHandle, uint32) syscall.Errno { return 0 }

func (*readOnly) Setattr(context.Context, gofs.FileHandle, *fuse.SetAttrIn, *fuse.AttrOut) syscall.Errno {
	return syscall.EROFS
}

func (*readOnly) Setxattr(context.Context, string, []byte, uint32) syscall.Errno {
	return syscall.EROFS
}

func (*readOnly) Removexattr(context.Context, string) syscall.Errno { return syscall.EROFS }
func (*readOnly) Unlink(context.Context, string) syscall.Errno      { return syscall.EROFS }
func (*readOnly) Rmdir(context.Context, string) syscall.Errno       { return syscall.EROFS }

func (*readOnly) Rename(context.Context, string, gofs.InodeEmbedder, string, uint32) syscall.Errno {
	return syscall.EROFS
}

func (*readOnly) Create(context.Context, string, uint32, uint32, *fuse.EntryOut) (*gofs.Inode, gofs.FileHandle, uint32, syscall.Errno) {
	return nil, nil, 0, syscall.EROFS
}

func (*readOnly) Mkdir(context.Context, string, uint32, *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}

func (*readOnly) Mknod(context.Context, string, uint32, uint32, *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}

func (*readOnly) Link(context.Context, gofs.InodeEmbedder, string, *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}

func (*readOnly) Symlink(context.Context, string, string, *fuse.EntryOut) (*gofs.Inode, syscall.Errno) {
	return nil, syscall.EROFS
}
