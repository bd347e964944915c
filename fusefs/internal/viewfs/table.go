//go:build linux

package viewfs

import (
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
)

// table has the nodes that the kernel has.
type table struct {
	// mu is held until the log has each change.
	mu         sync.Mutex
	nodes      map[uint64]node
	lastNumber uint64
	// shown has the view's nodes.
	shown map[identity]node
	// known has the layer's node for a name. renamed counts, by inode number, its nodes that have left their paths.
	known   map[string]layerMember
	renamed map[uint64]int
}

func newTable() table {
	return table{nodes: map[uint64]node{}, shown: map[identity]node{}, known: map[string]layerMember{}, renamed: map[uint64]int{}}
}

// node is a dirNode, fileNode, layerDir or layerFile. Its methods below need the table's lock.
type node interface {
	nodefs.Node
	core() *counted
	// record begins with a kind.
	record() handover.Record
	// index has lookups find the node, until unindex.
	index()
	unindex()
}

// counted is what all nodes share. It also has the answers for what a node is not.
type counted struct {
	tree            *Tree
	number, lookups uint64
}

func (n *counted) core() *counted { return n }
func (n *counted) Number() uint64 { return n.number }

func (n *counted) Forget(times uint64) {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	if n.lookups -= min(times, n.lookups); n.lookups == 0 && n.number != nodefs.Root {
		n.tree.drop(n.number)
	}
}

func (*counted) Readlink() (string, error) { return "", syscall.EINVAL }

func (*counted) Lookup(*nodefs.Call, string) (nodefs.Entry, error) {
	return nodefs.Entry{}, syscall.ENOTDIR
}

func (*counted) Open(*nodefs.Call, *fuse.OpenIn) (nodefs.Opened, error) {
	return nodefs.Opened{}, syscall.EISDIR
}

func (*counted) Getxattr(name string, _ []byte) (int, error) {
	if name == "" {
		return 0, nil
	}
	return 0, syscall.ENODATA
}

// Node returns nil for a number that the kernel does not have.
func (t *Tree) Node(number uint64) nodefs.Node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.nodes[number]
}

// The rest needs t.mu.

// add numbers a new node, and counts its first lookup. The log gets the other changes in the same step.
func (t *Tree) add(n node, others ...handover.Change) {
	n.core().number, n.core().lookups = t.lastNumber+1, 1
	t.insert(n)
	t.save(n, others...)
}

func (t *Tree) insert(n node) {
	t.nodes[n.Number()], t.lastNumber = n, max(t.lastNumber, n.Number())
	n.index()
}

func (t *Tree) save(n node, others ...handover.Change) {
	if t.State != nil {
		t.State.Write(append(others, changeOf(n))...)
	}
}

func changeOf(n node) handover.Change {
	return handover.Change{Key: handover.Key{Kind: handover.Node, ID: n.Number()}, Record: n.record()}
}

func (t *Tree) drop(number uint64) {
	if n := t.nodes[number]; n != nil {
		n.unindex()
		delete(t.nodes, number)
		t.State.Delete(handover.Node, number)
	}
}
