//go:build linux

package viewfs

import (
	"path"
	"sync"
	"syscall"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
)

// The kinds of a node's record.
const (
	dirKind = iota + 1
	fileKind
	layerKind
)

// inheritance is what a Tree has from the last worker until the files are open again.
// Opening may take long, as for a converted model or a remote, and no other request is to wait for that.
type inheritance struct {
	unopened []*handle
	// dropPins lets go of what has kept gc from those files so far.
	dropPins  func()
	reopening sync.WaitGroup
}

// inherit has the pins kept, and rebuilds the last worker's nodes, if any. It does not read the store.
func (t *Tree) inherit() {
	if t.State == nil {
		return
	}
	reopened, pins := t.view.Store().KeepPins(t.State), map[uint64]int{}
	for _, id := range t.State.FileIDs(handover.Pins) {
		pins[id] = t.State.Take(handover.Pins, id)
	}
	t.dropPins = sync.OnceFunc(func() {
		reopened()
		for id, fd := range pins {
			t.State.Drop(handover.Pins, id)
			_ = syscall.Close(fd)
		}
	})
	if t.State.Record(handover.Init, 0) == nil {
		t.dropPins()
	}
	for _, number := range t.State.RecordIDs(handover.Node) {
		n := t.rebuild(t.State.Record(handover.Node, number).Fields())
		n.core().number = number
		t.insert(n)
	}
}

func (t *Tree) rebuild(fields *handover.Fields) node {
	switch kind, name := fields.Uint(), fields.Text(); kind {
	case dirKind:
		return t.newDir(t.parentOf(name), name)
	case fileKind:
		return t.newFile(name, identity{fields.Uint(), fields.Uint()}, fields.Text(), t.view.Rebuild(fields.Record()))
	default:
		return t.newLayerNode(place{name, standing(fields.Uint())}, uint32(fields.Uint()), fields.Uint())
	}
}

// parentOf makes up a directory that the kernel has forgotten.
func (t *Tree) parentOf(child string) *dirNode {
	name := path.Dir(child)
	if name == "." {
		return t.nodes[nodefs.Root].(*dirNode)
	} else if dir, found := t.shown[hashOf([]byte(name))].(*dirNode); found {
		return dir
	}
	return t.newDir(t.parentOf(name), name)
}

// Recount sets how often the kernel has been given a node.
func (t *Tree) Recount(number, lookups uint64) {
	if n := t.nodes[number]; n != nil {
		n.core().lookups = lookups
	}
}

// Reopen returns a handle that the last worker has described.
func (t *Tree) Reopen(n nodefs.Node, description handover.Record, fd int) (nodefs.Handle, error) {
	switch n := n.(type) {
	case *fileNode:
		h := &handle{node: n, opened: t.view.Rebuild(description)}
		t.unopened = append(t.unopened, h)
		return h, nil
	case *layerFile:
		return n.reopen(description.Fields(), fd)
	}
	return nil, syscall.EISDIR
}

// Resumed drops the nodes of requests that were cut short, and starts to open the files.
func (t *Tree) Resumed() {
	for number, n := range t.nodes {
		if n.core().lookups == 0 {
			t.drop(number)
		}
	}
	t.reopening.Go(func() {
		for _, h := range t.unopened {
			_, _ = h.content() // a read tries again, and logs why it fails
		}
		t.unopened = nil
		t.dropPins()
	})
}
