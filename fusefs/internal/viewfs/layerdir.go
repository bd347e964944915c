//go:build linux

package viewfs

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"tensorfs/fusefs/internal/nodefs"
)

type layerDir struct{ layerNode }

var _ interface {
	nodefs.Lister
	nodefs.Shared
} = (*layerDir)(nil)

func (d *layerDir) nameOf(child string) string { return path.Join(d.name(), child) }

func (d *layerDir) Lookup(c *nodefs.Call, child string) (nodefs.Entry, error) {
	return d.tree.lookUpInLayer(c, func() string { return d.nameOf(child) })
}

func (d *layerDir) List(c *nodefs.Call) ([]fuse.DirEntry, error) {
	t := d.tree
	t.expectWait(c)
	children, err := t.layer.List(d.name())
	if err != nil {
		return nil, t.layerErrno("list", d.name(), err)
	}
	names := slices.Sorted(maps.Keys(children))
	t.mu.Lock()
	defer t.mu.Unlock()
	entries := dots(d.ino, t.inoAt(d.nameOf("..")))
	for _, child := range names {
		entries = append(entries, fuse.DirEntry{Name: child, Mode: typeBits(children[child]), Ino: t.inoAt(d.nameOf(child))})
	}
	return entries, nil
}

func (d *layerDir) Attr(c *nodefs.Call) (nodefs.Attr, error) {
	d.tree.expectWait(c)
	info, err := d.tree.layer.Lstat(d.name())
	if err != nil {
		return nodefs.Attr{}, d.tree.layerErrno("stat", d.name(), err)
	}
	return d.tree.layerAttr(d.ino, info), nil
}

// SetAttr accepts the modes, owners and times that a copy sets, and keeps none.
func (d *layerDir) SetAttr(*nodefs.Call, *fuse.SetAttrIn, nodefs.Handle) error { return nil }

func (d *layerDir) IsOthers(c *nodefs.Call, child string) bool {
	return d.tree.layer.IsOthersLock(d.nameOf(child), int(c.Caller().Pid))
}

func (d *layerDir) Create(c *nodefs.Call, child string, in *fuse.CreateIn) (e nodefs.Entry, opened nodefs.Opened, err error) {
	if child == "" {
		return e, opened, syscall.ENOTSUP
	}
	t, name := d.tree, d.nameOf(child)
	t.expectWait(c)
	file, err := t.layer.OpenFile(name, int(in.Flags)|os.O_CREATE, fs.FileMode(in.Mode).Perm(), int(c.Caller().Pid))
	if err != nil {
		return e, opened, t.layerErrno("create", name, err)
	}
	info, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return e, opened, t.layerErrno("create", name, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	e = t.addToLayer(d.nameOf(child), info)
	return e, nodefs.Opened{File: e.Node.(*layerFile).attach(file, info, true)}, nil
}

func (d *layerDir) Mkdir(c *nodefs.Call, child string, _, _ uint32) (nodefs.Entry, error) {
	d.tree.expectWait(c)
	if err := d.tree.layer.Mkdir(d.nameOf(child)); err != nil {
		return nodefs.Entry{}, d.tree.layerErrno("mkdir", d.nameOf(child), err)
	}
	return d.Lookup(c, child)
}

func (d *layerDir) Symlink(c *nodefs.Call, child, target string) (nodefs.Entry, error) {
	d.tree.expectWait(c)
	if err := d.tree.layer.Symlink(target, d.nameOf(child)); err != nil {
		return nodefs.Entry{}, d.tree.layerErrno("symlink", d.nameOf(child), err)
	}
	return d.Lookup(c, child)
}

func (d *layerDir) Remove(c *nodefs.Call, child string, _ bool) error {
	t, name := d.tree, d.nameOf(child)
	t.expectWait(c)
	err := c.UnlessDone(t.layerErrno("remove", name, d.remove(c, child)))
	if err == nil {
		t.noteRemoval(d.nameOf(child))
	}
	return err
}

// remove does not remove twice: another mount's program may have taken a lock that the first try has given up.
func (d *layerDir) remove(c *nodefs.Call, child string) error {
	if d.tree.State != nil {
		_, wasOurs := c.Noted()
		if isOthers := d.IsOthers(c, child); isOthers && wasOurs {
			return nil
		} else if !isOthers {
			c.Note(0)
		}
	}
	return d.tree.layer.Remove(d.nameOf(child))
}

func (d *layerDir) Rename(c *nodefs.Call, child string, parent nodefs.Writable, newChild string, flags uint32) error {
	if flags&^unix.RENAME_NOREPLACE != 0 {
		return syscall.EINVAL
	}
	t, target := d.tree, parent.(layerMember).base()
	from, to := d.nameOf(child), path.Join(target.name(), newChild)
	t.expectWait(c)
	err := c.UnlessDone(t.layerErrno("rename", from, t.rename(c, from, to, flags == 0)))
	if err == nil {
		t.noteRename(d.nameOf(child), path.Join(target.name(), newChild), c.IsRetry())
	}
	return err
}

// rename does not move twice: the first try may have laid bare a stored file at from.
func (t *Tree) rename(c *nodefs.Call, from, to string, replace bool) error {
	if t.State != nil {
		if moved, noted := c.Noted(); noted && moved != 0 && t.scratchIno(to) == moved {
			return t.layer.FinishRename(from, to)
		}
		c.Note(t.scratchIno(from))
	}
	return t.layer.Rename(from, to, replace)
}

// scratchIno returns 0 for what is stored or missing.
func (t *Tree) scratchIno(name string) uint64 {
	info, err := t.layer.Lstat(name)
	if err != nil {
		return 0
	}
	ino, _ := contentOf(info).(uint64)
	return ino
}
