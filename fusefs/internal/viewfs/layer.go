//go:build linux

package viewfs

import (
	"io/fs"
	"math/rand/v2"
	"path"
	"strings"
	"syscall"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
)

// The layer is the writable directory of a mount. Other processes change it too, so the kernel
// may keep nothing of it but the pages of open files. This file says which node has which name.

// lookUpInLayer asks for the name each time, as a directory above may be renamed meanwhile.
func (t *Tree) lookUpInLayer(c *nodefs.Call, name func() string) (nodefs.Entry, error) {
	info, err := interruptibly(c, t, func() (fs.FileInfo, error) { return t.layer.Lstat(name()) }, nil)
	if err != nil {
		return nodefs.Entry{}, t.layerErrno("lookup", name(), err)
	}
	// Lookups that race must get one node, on which the kernel keeps flocks.
	t.mu.Lock()
	defer t.mu.Unlock()
	known := t.known[name()]
	if known == nil || !known.canShow(info) {
		return t.addToLayer(name(), info), nil
	}
	known.core().lookups++
	return nodefs.Entry{Node: known, Attr: t.layerAttr(known.base().ino, info)}, nil
}

// noteRemoval is for a name that has been removed.
func (t *Tree) noteRemoval(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if changes := t.vacate(name, removed); changes != nil {
		t.State.Write(changes...)
	}
}

// noteRename takes along the node at from, and those below it.
func (t *Tree) noteRename(from, to string, isRetry bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	source := t.known[from]
	if source == nil && isRetry { // the first try has come this far
		return
	}
	changes := t.vacate(to, removed)
	if source != nil {
		changes = append(changes, t.move(source, place{to, current}))
	}
	if _, isDir := source.(*layerDir); isDir {
		for _, n := range t.nodes {
			below, inLayer := n.(layerMember)
			if !inLayer {
				continue
			}
			at := *below.base().place.Load()
			if rest, isBelow := strings.CutPrefix(at.name, from+"/"); isBelow {
				if at.name = path.Join(to, rest); at.standing == current {
					changes = append(changes, t.vacate(at.name, displaced)...)
				}
				changes = append(changes, t.move(below, at))
			}
		}
	}
	t.State.Write(changes...)
}

// The rest needs t.mu.

// addToLayer returns a new node for name, in place of any other.
func (t *Tree) addToLayer(name string, info fs.FileInfo) nodefs.Entry {
	n := t.newLayerNode(place{name, current}, typeBits(info.Mode()), t.inoAt(name))
	t.add(n, t.vacate(name, displaced)...)
	return nodefs.Entry{Node: n, Attr: t.layerAttr(n.base().ino, info)}
}

// vacate takes a name from the node that has it, if any.
func (t *Tree) vacate(name string, why standing) []handover.Change {
	if known := t.known[name]; known != nil {
		return []handover.Change{t.move(known, place{name, why})}
	}
	return nil
}

func (t *Tree) move(n layerMember, to place) handover.Change {
	n.unindex()
	n.base().place.Store(&to)
	n.index()
	return changeOf(n)
}

// inoAt gives a name the number that it has, or else one that follows from the
// path alone, so that a file keeps it when it is stored.
func (t *Tree) inoAt(name string) uint64 {
	if known := t.known[name]; known != nil {
		return known.base().ino
	} else if ino := t.pathIno(name); t.renamed[ino] == 0 {
		return ino
	}
	return max(2, rand.Uint64()>>1)
}

// pathIno is the number that the view gives a directory of that path.
func (t *Tree) pathIno(name string) uint64 { return hashOf([]byte(path.Join(t.layerPath, name))).ino }

// contentOf differs between two files that are open at once, unless they read alike.
// It is the inode number of a scratch file, and the store.ID of a stored one.
func contentOf(info fs.FileInfo) any {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return info.Sys()
}
