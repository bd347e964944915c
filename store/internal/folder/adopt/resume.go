//go:build linux

package adopt

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"tensorfs/store/handover"
	"tensorfs/store/internal/folder/backing"
	"tensorfs/store/internal/storage/repo"
)

// Resume goes on with the Folder that another process has had with options.State. It takes r over.
// Programs are waiting, so it leaves to Run all that takes long.
func Resume(r *repo.Repo, options Options) (*Folder, error) {
	state := options.State
	fields := state.Record(handover.Folder, 0).Fields()
	path, sameDisk := fields.Text(), fields.Bool()
	root, staging := state.TakeFile(handover.Folder, 0, path), state.TakeFile(handover.Claim, 0, backing.StagingName)
	if root == nil || staging == nil {
		return nil, errors.New("the keeper does not have its directory")
	}
	dir, err := backing.Inherit(root, staging)
	if err != nil {
		dir.Close()
		return nil, err
	}
	f, err := newFolder(r, path, dir, sameDisk, options.Log)
	if err != nil {
		return nil, err
	}
	f.id, f.origin, f.since = fields.Text(), fields.Text(), int64(fields.Uint())
	f.worker, f.state, f.isResumed = options.Worker, state, true
	// A store whose disk is gone opens as an empty one, into which every file would be absorbed.
	if _, isKnown, err := readEntry(r.Latest, f.id); err == nil && !isKnown {
		dir.Close()
		return nil, fmt.Errorf("the store %s does not have this folder: mount its disk", r.Dir())
	}
	// Without these nothing is absorbed or brought back, but open files must go on working.
	if err := f.resumeSwapping(); err != nil {
		f.log.Error("cannot take up the staging directory", "error", err)
	}
	f.resumeNodes()
	return f, nil
}

func (f *Folder) resumeSwapping() error {
	if err := f.dir.InheritClaim(); err != nil {
		return err
	}
	found, err := f.dir.UndoSwap()
	if found && err == nil {
		err = f.dir.Retract()
	}
	if err != nil {
		return err
	}
	// The request that was bringing a file back needs that room again.
	return f.clearStaging(context.Background(), backing.New)
}

// clearAfterResume does what Resume has left.
func (f *Folder) clearAfterResume(ctx context.Context) {
	if !f.isResumed {
		return
	}
	f.swapping.Lock()
	err := f.dir.Settle()
	f.swapping.Unlock()
	if err == nil {
		err = f.clearStaging(ctx, backing.Old)
	}
	if err != nil && ctx.Err() == nil {
		f.log.Error("cannot clear the staging directory", "error", err)
	}
	f.isResumed = false
}

func (f *Folder) resumeNodes() {
	for _, key := range f.state.RecordIDs(handover.InodeNumber) {
		fields := f.state.Record(handover.InodeNumber, key).Fields()
		id := readID(fields)
		f.keptInos[id] = fields.Uint()
	}
	numbers := f.state.RecordIDs(handover.Node)
	for _, number := range numbers {
		f.byNumber[number], f.lastNumber = &Node{Number: number, f: f, held: backing.None}, number
	}
	unsure := map[*Node]backing.ID{}
	for _, number := range numbers {
		n, fields := f.byNumber[number], f.state.Record(handover.Node, number).Fields()
		n.id, n.isUnread = readID(fields), fields.Bool()
		if isWrittenBack := fields.Bool(); isWrittenBack {
			n.writtenBack = time.Now()
		}
		if isRetired := fields.Bool(); !isRetired {
			f.byID[n.id] = n
		}
		if isUnsure, next := fields.Bool(), readID(fields); isUnsure {
			unsure[n] = next
		}
		for range fields.Uint() {
			// The kernel forgets a directory only after the names in it.
			if p := (place{f.byNumber[fields.Uint()], fields.Text()}); p.parent != nil {
				n.places = append(n.places, p)
			}
		}
	}
	for n, next := range unsure {
		n.lookWhichIsTrue(next)
	}
	for _, number := range numbers {
		f.byNumber[number].takeKeptFiles()
	}
	for n := range unsure {
		n.save()
	}
	// No new node must get the number of a stray file, which is yet to be dropped.
	for _, stray := range slices.Concat(f.state.FileIDs(handover.Nameless), f.state.FileIDs(handover.BroughtBack)) {
		f.lastNumber = max(f.lastNumber, stray)
	}
}

// lookWhichIsTrue settles what the last worker has announced.
func (n *Node) lookWhichIsTrue(next backing.ID) {
	n.places = slices.DeleteFunc(n.places, func(p place) bool {
		there, err := n.f.dir.LookAt(p.path())
		if err != nil {
			return backing.IsGone(err)
		}
		if there.ID == next {
			delete(n.f.byID, n.id)
			_, n.isUnread = there.Stub()
			n.id, n.f.byID[next] = next, n
		}
		return there.ID != n.id
	})
}

func (n *Node) takeKeptFiles() {
	state := n.f.state
	if inode := backing.Ref(state.Take(handover.Nameless, n.Number)); inode != backing.None {
		if n.isKept = true; len(n.places) == 0 {
			n.hold(inode)
		}
		inode.Close()
	}
	if file := state.TakeFile(handover.BroughtBack, n.Number, "brought back"); file != nil {
		if n.hold(backing.RefOf(file)) {
			n.restored = file
		} else {
			_ = file.Close()
			state.Drop(handover.BroughtBack, n.Number)
		}
	}
}

// hold reports whether inode is the node's, and then sees to it that held is set.
func (n *Node) hold(inode backing.Ref) bool {
	if info, err := n.f.dir.Stat(inode, ""); err != nil || info.ID != n.id {
		return false
	}
	if n.held == backing.None {
		n.held, _ = inode.Again() // without it the node goes by its path
	}
	return true
}

// load returns what current does, once that has been read. inode is the node's.
func (n *Node) load(inode backing.Ref) (*absorbed, error) {
	f := n.f
	f.mu.Lock()
	a, isUnread := n.absorbed, n.isUnread
	f.mu.Unlock()
	if !isUnread {
		return a, nil
	}
	e, err := f.dir.Look(inode, "")
	if err == nil {
		a, _, err = f.describe(f.repo.Latest, e)
	}
	if err != nil {
		return nil, f.fail("looking up an absorbed file", err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.isUnread {
		n.absorbed, n.isUnread = a, false
	}
	return n.absorbed, nil
}

// Recount says how often the last worker has returned a node.
func (f *Folder) Recount(number, lookups uint64) {
	if n := f.byNumber[number]; n != nil {
		n.lookups = lookups
	}
}

// Reopen returns the handle of the last worker's that had the Descriptor fd, which it takes over.
func (n *Node) Reopen(fd int, writes bool) (*Handle, error) {
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil {
		return nil, err
	}
	h, inode := &Handle{Node: n, writes: writes}, backing.Ref(fd)
	if !n.hold(inode) && n.restored == nil {
		inode.Close()
		return nil, syscall.ESTALE
	}
	if flags&unix.O_PATH != 0 {
		h.stub = inode
	} else {
		h.file = os.NewFile(uintptr(fd), "reopened")
	}
	if n.opens++; writes {
		n.countWriter()
	}
	return h, nil
}

// load is for a handle that has been reopened, before it is read or written.
func (h *Handle) load() (err error) {
	if h.file == nil {
		_, err = h.Node.load(h.stub)
	}
	return err
}

// Resumed follows the last Recount and Reopen. It ends what belonged only to requests that were cut short.
func (f *Folder) Resumed() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, n := range f.byNumber {
		if n.opens == 0 {
			n.rest()
		}
	}
}
