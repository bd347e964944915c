//go:build linux

package adopt

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/capture"
)

// Make has create make the entry called name in a directory, of which it gets a
// descriptor. It is for anything but links and regular files that are to be open.
func (n *Node) Make(name string, create func(dir int) error) (child *Node, attr Attr, err error) {
	if err := n.checkName(name); err != nil {
		return nil, attr, err
	}
	err = n.with(func(dir backing.Ref, _ backing.Info, _ *absorbed) error {
		if err := create(int(dir)); err != nil {
			return err
		}
		if child, attr, err = n.lookUp(dir, name); err == nil {
			child.noteChange()
		}
		return err
	})
	return child, attr, err
}

// Create is Make for a new regular file, which create returns open. With O_TMPFILE the name is "".
func (n *Node) Create(name string, create func(dir int) (*os.File, error)) (h *Handle, attr Attr, err error) {
	var at *place
	if name != "" {
		if err := n.checkName(name); err != nil {
			return nil, attr, err
		}
		at = &place{n, name}
	}
	err = n.with(func(dir backing.Ref, _ backing.Info, _ *absorbed) error {
		file, err := create(int(dir))
		if err != nil {
			return err
		}
		h = &Handle{file: file, writes: true}
		if h.Node, attr, err = n.f.enter(backing.RefOf(file), at); err != nil {
			_ = file.Close()
			return err
		}
		if err = h.Node.countOpen(backing.RefOf(file)); err != nil {
			_ = file.Close()
			h.Node.Forget(1)
			return err
		}
		h.Node.countWriter()
		if at == nil {
			h.Node.saveNow()
		}
		return nil
	})
	return h, attr, err
}

// Link gives the node of a file another name in dir.
func (n *Node) Link(dir *Node, name string) (link *Node, attr Attr, err error) {
	err = n.WhilePlain(Whole, nil, func() error {
		link, attr, err = dir.Make(name, func(dir int) error {
			ref, _, err := n.pin()
			if err != nil {
				return err
			}
			defer ref.Close()
			return unix.Linkat(unix.AT_FDCWD, ref.Path(), dir, name, unix.AT_SYMLINK_FOLLOW)
		})
		return err
	})
	return link, attr, err
}

// dirEntry is a name that is about to change, and what it holds.
type dirEntry struct {
	place
	dir backing.Ref
	// ref is None if the name is free.
	ref    backing.Ref
	entry  backing.Entry
	isStub bool
}

// entryAt needs f.names.
func (n *Node) entryAt(name string) (*dirEntry, error) {
	if err := n.checkName(name); err != nil {
		return nil, err
	}
	dir, _, err := n.pin()
	if err != nil {
		return nil, err
	}
	o := &dirEntry{place: place{n, name}, dir: dir}
	if o.ref, err = dir.Child(name); backing.IsGone(err) {
		return o, nil
	} else if err == nil {
		o.entry, err = n.f.dir.Look(o.ref, "")
	}
	if err != nil {
		o.close()
		return nil, err
	}
	_, o.isStub = o.entry.Stub()
	return o, nil
}

func (o *dirEntry) close() {
	o.dir.Close()
	o.ref.Close()
}

// moved tells the entry's node of its new place, or with nil that it has lost this one.
func (o *dirEntry) moved(to *place) {
	if o.ref == backing.None {
		return
	}
	if o.isStub {
		_ = touchStub(o.ref) // a ctime is not worth failing what is done
	}
	f := o.parent.f
	f.mu.Lock()
	defer f.mu.Unlock()
	f.note(o.path(), capture.Removed|capture.Deep)
	if to != nil {
		f.note(to.path(), capture.Changed|capture.Deep)
	}
	if to != nil && (o.isStub || o.entry.IsDir()) {
		f.moves++
	}
	if to == nil && isPlaceholder(o.entry.Info) {
		f.placeholderGone = time.Now()
	}
	if to == nil {
		f.stopAbsorbing(o.entry.ID)
		if o.entry.Nlink == 1 && f.byID[o.entry.ID] == nil {
			f.forgetIno(o.entry.ID)
		}
	}
	n := f.byID[o.entry.ID]
	if n == nil {
		return
	}
	defer n.save()
	n.leave(o.place)
	if to != nil {
		n.places = append(n.places, *to)
	} else if n.held == backing.None && (len(n.places) == 0 || o.entry.Nlink == 1) {
		n.held, o.ref = o.ref, backing.None
	}
}

// Remove removes an entry of a directory: an empty directory if isDir is set, else anything else.
func (n *Node) Remove(name string, isDir bool) error {
	f := n.f
	f.names.Lock()
	o, err := n.entryAt(name)
	if err != nil {
		f.names.Unlock()
		return err
	}
	defer o.close() // freeing a large file takes a while, which others need not wait for
	defer f.names.Unlock()
	o.announce(nil)
	if isDir {
		err = unix.Unlinkat(int(o.dir), name, unix.AT_REMOVEDIR)
	} else if !o.isStub || unix.Renameat(int(o.dir), name, int(f.dir.Staging.Fd()), backing.NewName(backing.New)) != nil {
		// If a stub cannot be staged, its content is kept as that of a missing file.
		err = unix.Unlinkat(int(o.dir), name, 0)
	}
	if err != nil {
		o.stayed()
		return err
	}
	o.moved(nil)
	if o.isStub {
		signal(f.removed)
	}
	return nil
}

// Rename is renameat2(2), from the directory n to the directory to.
func (n *Node) Rename(name string, to *Node, newName string, flags uint) error {
	if flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return syscall.EINVAL
	}
	f := n.f
	f.renaming.RLock()
	defer f.renaming.RUnlock()
	var source, target *dirEntry
	f.names.Lock()
	source, err := n.entryAt(name)
	if err == nil {
		defer source.close()
		target, err = to.entryAt(newName)
	}
	if err == nil {
		defer target.close()
		err = f.rename(source, target, flags)
	}
	f.names.Unlock()
	return err
}

func (f *Folder) rename(source, target *dirEntry, flags uint) error {
	if target.isStub && flags == 0 {
		// Staged first, so that no crash can hide the removal. A scan that still finds the stub ignores this.
		_ = unix.Linkat(int(target.dir), target.name, int(f.dir.Staging.Fd()), backing.NewName(backing.New), 0)
		defer signal(f.removed)
	}
	var targetTo *place
	if flags&unix.RENAME_EXCHANGE != 0 {
		targetTo = &source.place
	}
	source.announce(&target.place)
	target.announce(targetTo)
	err := unix.Renameat2(int(source.dir), source.name, int(target.dir), target.name, flags)
	if err != nil || source.entry.ID == target.entry.ID { // two names of one file both stay
		source.stayed()
		target.stayed()
		return err
	}
	target.moved(targetTo)
	source.moved(&target.place)
	return nil
}
