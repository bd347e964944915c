//go:build linux

package adopt

import (
	"cmp"
	"errors"
	"os"
	"syscall"
	"time"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/storage/journal"
)

// A copy of the folder that was made while it was not mounted holds stubs. rsync, tar
// and git put those back as links, and each must become its file again.

const (
	// linkTime is how long a stub that was written back shows as the link that its writer
	// has asked for. That goes on to set the link's mode, which must not become the file's.
	linkTime = time.Second
	// removalGrace is how long a removed file's content stays, as a link may be about to take its name.
	removalGrace = 3 * time.Second
)

// Symlink is Make for a link, which user asks for. create is given the text to store for target.
func (n *Node) Symlink(name, target string, user uint32, create func(dir int, text string) error) (*Node, Attr, error) {
	s, isStub := stub.Parse(target)
	if !isStub {
		return n.Make(name, func(dir int) error { return create(dir, stub.Escape(target)) })
	}
	f := n.f
	// Neither a sweep that has not seen the link nor gc must take the content behind it.
	f.scanning.Lock()
	defer f.scanning.Unlock()
	unlock, err := f.repo.LockToWrite()
	if err != nil {
		return nil, Attr{}, f.fail("looking up a stub", err)
	}
	defer unlock()
	known, isSpare, err := f.stubFor(s, user)
	if err != nil {
		return nil, Attr{}, f.fail("looking up a stub", err)
	} else if known == nil { // its writer must not report that it has restored a file
		f.log.Warn("refused a stub whose content the store does not have for its writer", "name", name)
		return nil, Attr{}, syscall.ENODATA
	}
	link, attr, err := n.writeBack(name, func(dir int) error { return create(dir, known.Target()) })
	if err != nil {
		return nil, attr, err
	}
	if isSpare {
		if err := f.revive(link); err != nil {
			link.Forget(1)
			return nil, attr, f.fail("bringing back a removed file", errors.Join(err, n.Remove(name, false)))
		}
	}
	f.rescan() // a missing file may be back
	link.noteChange()
	return link, attr, nil
}

// stubFor returns the stub of a file of user's that has the content of s, or nil. That is s, unless the file has been absorbed anew.
// isSpare is set if no item of that stub keeps the content.
func (f *Folder) stubFor(s stub.Stub, user uint32) (known *stub.Stub, isSpare bool, err error) {
	kept := map[stub.Stub]bool{}
	for item, err := range f.repo.Latest.Items(stub.FileKind, s.Layout.String()+"-") {
		if err != nil {
			return nil, false, err
		}
		meta, err := stub.Decode(item.Value)
		if err != nil {
			return nil, false, err
		}
		other, isStub := stub.OfKey(item.Key)
		if !isStub || user != meta.UID && int(user) != os.Geteuid() {
			continue
		}
		kept[other] = kept[other] || !meta.Spare
		if other == s || meta.Owner() == f.id && (known == nil || *known != s) {
			known = &other
		}
	}
	if known == nil || !kept[*known] && !f.isStoredWhole(s.Layout) {
		return nil, false, nil
	}
	return known, !kept[*known], nil
}

// revive gives a stub that has been written back its item now, and not with the next round.
func (f *Folder) revive(link *Node) error {
	name, err := link.onlyPath()
	if err != nil {
		return err
	}
	return link.with(func(ref backing.Ref, _ backing.Info, _ *absorbed) error {
		e, err := f.dir.Look(ref, "")
		if e.Path = name; err != nil {
			return err
		}
		return f.repo.Commit(func(commit *journal.Record) error {
			a, _, err := f.describe(f.repo.Indexed, e)
			if a == nil {
				return cmp.Or(err, error(syscall.ENODATA))
			}
			a.Path = []byte(name)
			return f.setItem(commit, a, true)
		})
	})
}

// writeBack has create make a stub, and returns a node that shows it as a link.
func (n *Node) writeBack(name string, create func(dir int) error) (link *Node, attr Attr, err error) {
	if err := n.checkName(name); err != nil {
		return nil, attr, err
	}
	f := n.f
	f.names.Lock() // so that no lookup finds it as a file first
	defer f.names.Unlock()
	dir, _, err := n.pin()
	if err != nil {
		return nil, attr, err
	}
	defer dir.Close()
	if err := create(int(dir)); err != nil {
		return nil, attr, err
	}
	e, err := f.dir.Look(dir, name)
	if err != nil {
		return nil, attr, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	link = f.addNode(e.ID, nil)
	link.lookups, link.places, link.writtenBack = 1, []place{{n, name}}, time.Now()
	link.save()
	return link, link.shown(e), nil
}

// retire has the next lookup make a new node, as the kernel lets none change its type. It needs f.mu.
func (n *Node) retire() {
	if n.f.byID[n.id] == n {
		delete(n.f.byID, n.id)
		n.save()
	}
}

// becomeFile is for a stub that is read as a link. With ESTALE the kernel looks the path up again.
func (n *Node) becomeFile() error {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	n.retire()
	return syscall.ESTALE
}

// isPlaceholder recognises what tar leaves in the place of a link until it has read the whole archive.
func isPlaceholder(file backing.Info) bool {
	return file.IsFile() && file.Size == 0 && file.Mode&0o777 == 0
}

// mayComeBack reports whether a stub that has been staged may be about to be written back. It needs f.names.
func (f *Folder) mayComeBack(staged backing.Entry, seen *fileState) bool {
	if seen == nil {
		return false
	}
	f.mu.Lock()
	grace, placeholderGone := f.grace, f.placeholderGone
	f.mu.Unlock()
	removed := time.Unix(staged.Ctime.Sec, int64(staged.Ctime.Nsec))
	if time.Since(removed).Abs() < grace || time.Since(placeholderGone) < grace {
		return true
	}
	_, found := f.placeholderAt(seen.path)
	return found
}

func (f *Folder) placeholderAt(name string) (id backing.ID, found bool) {
	ref, err := f.dir.Resolve(name)
	if err != nil {
		return id, false
	}
	defer ref.Close()
	there, err := f.dir.Stat(ref, "")
	return there.ID, err == nil && isPlaceholder(there)
}

// replacePlaceholders puts back the stubs that a tar has removed which never reached the end of its archive.
func (f *Folder) replacePlaceholders() error {
	staged, err := f.dir.Staged()
	for _, e := range staged {
		a, copyOf, err := f.describe(f.repo.Latest, e)
		if err != nil {
			return err
		} else if a == nil || copyOf != "" {
			continue
		}
		if id, found := f.placeholderAt(string(a.Path)); found {
			if err := f.swap(e.Path, id, at(string(a.Path)), nil, func() {}); err != nil {
				return err
			}
		}
	}
	return err
}
