//go:build linux

package adopt

import (
	"bytes"
	"syscall"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/journal"
)

// Change has change set the node's owner, mode, times or extended attributes, by
// way of a path. For an absorbed file that leads to an empty stand-in, so that the
// file system decides what each call means, and the outcome goes into the item.
func (n *Node) Change(change func(path string) error) error {
	n.change.Lock()
	defer n.change.Unlock()
	defer n.noteChange()
	var was *absorbed
	err := n.with(func(ref backing.Ref, _ backing.Info, a *absorbed) error {
		if was = a; a != nil {
			return nil
		}
		return change(ref.Path())
	})
	if err != nil || was == nil {
		return err
	}
	meta, err := n.f.simulate(was.Metadata, change)
	if err != nil {
		return err
	}
	if !bytes.Equal(meta.Encode(), was.Encode()) {
		now := &absorbed{was.stub, was.link, meta}
		if err := n.f.repo.Commit(func(commit *journal.Record) error { return n.f.setItem(commit, now, false) }); err != nil {
			return n.f.fail("changing "+was.FullPath(), err)
		}
		n.f.mu.Lock()
		n.absorbed = now
		n.f.mu.Unlock()
	}
	return n.with(func(ref backing.Ref, _ backing.Info, _ *absorbed) error { return touchStub(ref) })
}

func (f *Folder) simulate(was *stub.Metadata, change func(path string) error) (*stub.Metadata, error) {
	standIn, err := backing.OpenAt(backing.RefOf(f.dir.Staging), ".", unix.O_TMPFILE|unix.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	defer standIn.Close()
	ref := backing.RefOf(standIn)
	if err := ref.ApplyAttrs(was); err != nil {
		return nil, err
	}
	if err := change(ref.Path()); err != nil {
		return nil, err
	}
	info, err := f.dir.Stat(ref, "")
	if err != nil {
		return nil, err
	}
	now := *was
	now.Mode, now.UID, now.GID, now.Atime, now.Mtime = info.Mode, info.UID, info.GID, info.Atime, info.Mtime
	now.Xattrs, err = ref.XattrsDespite(info.Mode)
	return &now, err
}

// Getxattr is getxattr(2), and for the name "" listxattr(2).
func (n *Node) Getxattr(name string, dest []byte) (size int, err error) {
	err = n.with(func(ref backing.Ref, _ backing.Info, a *absorbed) error {
		switch {
		case a != nil:
			size, err = getStoredXattr(a.Xattrs, name, dest)
		case name == "":
			size, err = unix.Listxattr(ref.Path(), dest)
		default:
			size, err = unix.Getxattr(ref.Path(), name, dest)
		}
		return err
	})
	return max(size, 0), err
}

func getStoredXattr(xattrs []stub.Xattr, name string, dest []byte) (int, error) {
	var answer []byte
	found := name == ""
	for _, x := range xattrs {
		if name == "" {
			answer = append(append(answer, x.Name...), 0)
		} else if string(x.Name) == name {
			answer, found = x.Value, true
		}
	}
	if !found {
		return 0, syscall.ENODATA
	}
	if copy(dest, answer) < len(answer) && len(dest) > 0 {
		return 0, syscall.ERANGE
	}
	return len(answer), nil
}
