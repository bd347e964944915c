//go:build linux

package adopt

import (
	"os"
	"slices"

	"tensorfs/store/handover"
	"tensorfs/store/internal/folder/backing"
)

// Each node has a record for the next worker. A worker may die between changing the directory and
// the record. So it first announces what may come, and the next worker looks which is true.

// leaveWith has the keeper hold the directory and the claim.
func (f *Folder) leaveWith(state *handover.State) {
	f.state = state
	state.Keep(handover.Folder, 0, int(f.dir.Root.Fd()))
	state.Keep(handover.Claim, 0, int(f.dir.Staging.Fd()))
	state.Put(handover.Folder, 0, handover.Record{}.Text(f.path).Bool(f.sameDisk).Text(f.id).Text(f.origin).Uint(uint64(f.since)))
}

func appendID(record handover.Record, id backing.ID) handover.Record {
	return record.Uint(id.Device).Uint(id.Ino).Uint(uint64(id.Born))
}

func readID(fields *handover.Fields) backing.ID {
	return backing.ID{Device: fields.Uint(), Ino: fields.Uint(), Born: int64(fields.Uint())}
}

// put records that the node is at some of places, and is its inode or next. It needs f.mu.
func (n *Node) put(places []place, next backing.ID, isUnsure bool) {
	if n.f.state == nil || n.f.byNumber[n.Number] != n {
		return
	}
	record := appendID(make(handover.Record, 0, 96), n.id).Bool(n.absorbed != nil || n.isUnread)
	record = record.Bool(!n.writtenBack.IsZero()).Bool(n.f.byID[n.id] != n)
	record = appendID(record.Bool(isUnsure), next).Uint(uint64(len(places)))
	for _, p := range places {
		record = record.Uint(p.parent.Number).Text(p.name)
	}
	n.f.state.Put(handover.Node, n.Number, record)
}

// save records the node as it is. It needs f.mu.
func (n *Node) save() {
	n.put(n.places, backing.ID{}, false)
	if len(n.places) == 0 && n.held != backing.None {
		n.keep(n.held)
	} else {
		n.drop()
	}
}

func (n *Node) saveNow() {
	n.f.mu.Lock()
	defer n.f.mu.Unlock()
	n.save()
}

// unsave is for a node that has ended. It needs f.mu.
func (n *Node) unsave() {
	n.f.state.Delete(handover.Node, n.Number)
	n.drop()
}

func (n *Node) keep(inode backing.Ref) {
	n.f.state.Keep(handover.Nameless, n.Number, int(inode))
	n.isKept = true
}

func (n *Node) drop() {
	if n.isKept {
		n.f.state.Drop(handover.Nameless, n.Number)
		n.isKept = false
	}
}

// announce comes before moved or stayed.
func (o *dirEntry) announce(to *place) {
	o.withNode(func(n *Node) {
		if to == nil {
			n.keep(o.ref)
			n.put(n.places, backing.ID{}, true)
		} else {
			n.put(append(slices.Clone(n.places), *to), backing.ID{}, true)
		}
	})
}

func (o *dirEntry) stayed() { o.withNode((*Node).save) }

func (o *dirEntry) withNode(use func(*Node)) {
	f := o.parent.f
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.byID[o.entry.ID]; n != nil && o.ref != backing.None {
		use(n)
	}
}

// announceSwap returns what to call after the exchange, however that ends. It needs f.names.
func (f *Folder) announceSwap(swap backing.Swap) (settle func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := f.byID[swap.Leaving]
	if n == nil {
		return func() {}
	}
	n.put(n.places, swap.Coming, true)
	return n.saveNow
}

// announceReturn comes before file, whose inode is id, takes the place of the node's stub and shows its number.
func (f *Folder) announceReturn(n *Node, file *os.File, id backing.ID, shownIno uint64) {
	f.state.Keep(handover.BroughtBack, n.Number, int(file.Fd()))
	f.state.Put(handover.InodeNumber, freshNumber(id), appendID(nil, id).Uint(shownIno))
}

// forgetIno is for a plain file that is gone. It needs f.mu.
func (f *Folder) forgetIno(id backing.ID) {
	if _, found := f.keptInos[id]; found {
		delete(f.keptInos, id)
		f.state.Delete(handover.InodeNumber, freshNumber(id))
	}
}

// Writes reports whether the handle is open for writing.
func (h *Handle) Writes() bool { return h.writes }

// Descriptor returns what Node.Reopen needs. It lasts as long as the handle.
func (h *Handle) Descriptor() int {
	if h.file != nil {
		return int(h.file.Fd())
	}
	return int(h.stub)
}
