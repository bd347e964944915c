//go:build linux

package adopt

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/folder/stub"
	"tensorfs/store/internal/model/read"
)

// Attr is what stat says of a file. For an absorbed one, it is what stat said before.
type Attr = stub.Attr

// RootNumber is the Number of a folder's own node.
const RootNumber = 1

// Reserved is the one name at the top of a folder that its nodes refuse.
const Reserved = backing.StagingName

// Node is a file, directory or link in a folder. It stays the same node when it
// is renamed, absorbed or brought back. Its methods check no permissions, and
// fail with a syscall.Errno.
type Node struct {
	// Number finds the node again until it is forgotten.
	Number uint64

	f *Folder
	// change is held to change an absorbed file.
	change sync.Mutex

	// id is the real inode. It and absorbed change only while f.names is locked, or change.
	id       backing.ID
	absorbed *absorbed
	// isUnread is set for a stub that the last worker has left, until absorbed has been read from the store.
	isUnread bool
	// places are the names that it has been found under.
	places []place
	// held leads to the inode while it is open, and once it has lost its last name.
	held                    backing.Ref
	lookups, opens, writers uint64
	// isKept is set while the keeper has the inode too.
	isKept bool

	// While it is open: the content of the stub contentOf, and the file that has taken that stub's place.
	content   *read.File
	contentOf backing.ID
	restored  *os.File

	// writtenBack is set for a node that shows a stub as a link: see writeBack.
	writtenBack time.Time
}

type place struct {
	parent *Node
	name   string
}

// Node returns the node with the given Number, or nil.
func (f *Folder) Node(number uint64) *Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.byNumber[number]
}

// addNode needs f.mu.
func (f *Folder) addNode(id backing.ID, a *absorbed) *Node {
	f.lastNumber++
	n := &Node{Number: f.lastNumber, f: f, id: id, absorbed: a, held: backing.None}
	f.byID[id], f.byNumber[n.Number] = n, n
	return n
}

// Forget takes back some of the times that a method has returned the node. With the last it ends.
func (n *Node) Forget(times uint64) {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	n.lookups -= min(times, n.lookups)
	n.endIfUnused()
}

// endIfUnused needs f.mu.
func (n *Node) endIfUnused() {
	if n.lookups > 0 || n.opens > 0 || n.Number == RootNumber {
		return
	}
	if n.f.byID[n.id] == n {
		delete(n.f.byID, n.id)
	}
	delete(n.f.byNumber, n.Number)
	if _, isKept := n.f.keptInos[n.id]; isKept && n.held != backing.None {
		if info, err := n.f.dir.Stat(n.held, ""); err == nil && info.Nlink == 0 {
			n.f.forgetIno(n.id)
		}
	}
	n.held.Close()
	n.held = backing.None
	n.unsave()
	if (n.absorbed != nil || n.isUnread || !n.writtenBack.IsZero()) && len(n.places) == 0 {
		signal(n.f.removed)
	}
}

// become moves the node to the inode that a swap has put in its place. It needs f.mu.
func (n *Node) become(id backing.ID, a *absorbed, held backing.Ref) {
	delete(n.f.byID, n.id)
	n.held.Close()
	n.id, n.absorbed, n.isUnread, n.held = id, a, false, held
	n.f.byID[id] = n
	n.save()
}

// path returns "" if a directory above has been removed. It needs f.mu.
func (p place) path() string {
	const deepest = 1 << 16 // renames beneath the mount could make a circle
	names := []string{p.name}
	for dir := p.parent; dir.Number != RootNumber; dir = dir.places[0].parent {
		if len(dir.places) == 0 || len(names) > deepest {
			return ""
		}
		names = append(names, dir.places[0].name)
	}
	slices.Reverse(names)
	return strings.Join(names, "/")
}

// paths needs f.mu.
func (n *Node) paths() (paths []string) {
	if n.Number == RootNumber {
		return []string{"."}
	}
	for _, p := range n.places {
		if path := p.path(); path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

// pin returns the node's real inode, and never another that has taken its name. It needs f.names.
func (n *Node) pin() (backing.Ref, backing.Info, error) {
	f := n.f
	f.mu.Lock()
	id, paths := n.id, n.paths()
	ref, err := backing.None, error(nil)
	if n.held != backing.None {
		ref, err = n.held.Again()
	}
	f.mu.Unlock()
	for err == nil || backing.IsGone(err) {
		if ref != backing.None {
			info, err := f.dir.Stat(ref, "")
			if err == nil && info.ID == id {
				return ref, info, nil
			}
			ref.Close()
		}
		if len(paths) == 0 {
			return backing.None, backing.Info{}, syscall.ESTALE // the kernel looks the path up again
		}
		ref, err = f.dir.Resolve(paths[0])
		paths = paths[1:]
	}
	return backing.None, backing.Info{}, err
}

// with runs use on the node's real inode. a is nil unless that is a stub.
func (n *Node) with(use func(ref backing.Ref, info backing.Info, a *absorbed) error) error {
	n.f.names.RLock()
	defer n.f.names.RUnlock()
	ref, info, err := n.pin()
	if err != nil {
		return err
	}
	defer ref.Close()
	a, err := n.load(ref)
	if err != nil {
		return err
	}
	return use(ref, info, a)
}

func (n *Node) current() *absorbed {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	return n.absorbed
}

// Lookup finds an entry of a directory.
func (n *Node) Lookup(name string) (child *Node, attr Attr, err error) {
	err = n.with(func(dir backing.Ref, _ backing.Info, _ *absorbed) error {
		child, attr, err = n.lookUp(dir, name)
		return err
	})
	return child, attr, err
}

// checkName keeps every operation to one entry of one directory.
func (n *Node) checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return syscall.EINVAL
	}
	if n.Number == RootNumber && name == Reserved {
		return syscall.EPERM
	}
	return nil
}

// lookUp needs f.names.
func (n *Node) lookUp(dir backing.Ref, name string) (*Node, Attr, error) {
	if err := n.checkName(name); err != nil {
		return nil, Attr{}, err
	}
	ref, err := dir.Child(name)
	if err != nil {
		return nil, Attr{}, err
	}
	defer ref.Close()
	return n.f.enter(ref, &place{n, name})
}

// enter returns the node of an inode. at is nil if that has no name. It needs f.names.
func (f *Folder) enter(ref backing.Ref, at *place) (*Node, Attr, error) {
	e, err := f.dir.Look(ref, "")
	if err != nil {
		return nil, Attr{}, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.byID[e.ID]; n != nil && !n.writtenBack.IsZero() && time.Since(n.writtenBack) >= linkTime {
		n.retire()
	}
	var a *absorbed
	if _, isStub := e.Stub(); isStub && (f.byID[e.ID] == nil || f.byID[e.ID].isUnread) {
		f.mu.Unlock()
		a, _, err = f.describe(f.repo.Latest, e)
		f.mu.Lock()
		if err != nil {
			return nil, Attr{}, f.fail("looking up an absorbed file", err)
		}
	}
	n := f.byID[e.ID]
	if n == nil {
		n = f.addNode(e.ID, a)
	} else if n.isUnread {
		n.absorbed, n.isUnread = a, false
	}
	n.lookups++
	if at != nil && (len(n.places) != 1 || n.places[0] != *at) {
		if e.IsDir() || e.Nlink == 1 {
			n.places = n.places[:0]
		}
		n.leave(*at)
		n.places = append(n.places, *at)
		n.save()
	}
	return n, n.shown(e), nil
}

// leave needs f.mu.
func (n *Node) leave(at place) {
	n.places = slices.DeleteFunc(n.places, func(p place) bool { return p.parent.id == at.parent.id && p.name == at.name })
}

// shown needs f.mu.
func (n *Node) shown(e backing.Entry) Attr {
	attr := e.Attr
	if n.absorbed == nil {
		attr.Ino = n.f.number(e.ID)
		if e.IsLink() {
			attr.Size = int64(len(stub.Unescape(e.Target)))
		} else if n.Number == RootNumber && attr.Nlink > 2 {
			attr.Nlink-- // for the staging directory
		}
		return attr
	}
	attr = n.absorbed.Attr
	attr.Blksize, attr.Nlink = e.Blksize, uint32(min(1, len(n.places)))
	if e.Mtime.Compare(attr.Ctime) > 0 {
		attr.Ctime = e.Mtime // see touchStub
	}
	return attr
}

// touchStub moves the ctime of an absorbed file without a commit. The stub's own
// ctime cannot stand for that, since the swap sets it.
func touchStub(ref backing.Ref) error {
	const now = 1<<30 - 1 // UTIME_NOW
	return ref.SetTimes(nil, &stub.Time{Nsec: now})
}

// Attr describes the node.
func (n *Node) Attr() (attr Attr, err error) {
	err = n.with(func(ref backing.Ref, info backing.Info, _ *absorbed) (err error) {
		e := backing.Entry{Info: info}
		if info.IsLink() {
			e.Target, err = ref.Readlink("")
		}
		n.f.mu.Lock()
		defer n.f.mu.Unlock()
		attr = n.shown(e)
		return err
	})
	return attr, err
}

// Readlink returns the text of a link.
func (n *Node) Readlink() (target string, err error) {
	if !n.writtenBack.IsZero() {
		return "", n.becomeFile()
	}
	err = n.with(func(ref backing.Ref, _ backing.Info, a *absorbed) error {
		if a != nil {
			return syscall.EINVAL
		}
		target, err = ref.Readlink("")
		return err
	})
	return stub.Unescape(target), err
}

// Statfs describes the folder's file system.
func (f *Folder) Statfs() (stat syscall.Statfs_t, err error) {
	err = syscall.Fstatfs(int(f.dir.Root.Fd()), &stat)
	return stat, err
}

var errUnlinked = errors.New("has no name")
