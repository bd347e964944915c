//go:build linux

package viewfs

import (
	"context"
	"log/slog"
	"path"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/nodefs"
	"tensorfs/store/handover"
	"tensorfs/store/neuron"
	"tensorfs/store/view"
)

// Options are those of package fusefs that concern the nodes.
type Options struct {
	VerifyOnOpen   bool
	ShortReadahead bool
	Log            *slog.Logger
	State          *handover.State
}

// Tree is a nodefs.Tree.
type Tree struct {
	Options
	view  *view.FS
	owner fuse.Owner
	// layer serves the writable directory at layerPath in place of the view.
	layer     *neuron.Cache
	layerPath string
	// failures maps the fingerprint of a file to the extent of it that could not be read.
	failures sync.Map
	// warming tends the automatic warm copies until stopWarming.
	warming     sync.WaitGroup
	stopWarming func()
	table
	inheritance
}

// New shows files, and adds to mounting the options that this relies on.
func New(files *view.FS, options Options, mounting *fuse.MountOptions) *Tree {
	// Without it the kernel drops a file's pages when it suspects a change.
	mounting.ExplicitDataCacheControl = true
	mounting.EnableSymlinkCaching = true
	t := &Tree{Options: options, view: files, owner: *fuse.CurrentOwner(), table: newTable()}
	t.layerPath, t.layer = files.Writable(options.Log)
	root := t.newDir(nil, "")
	root.number, root.lookups = nodefs.Root, 1
	t.insert(root)
	t.inherit()
	ctx, cancel := context.WithCancel(context.Background())
	t.stopWarming = cancel
	t.warming.Go(func() { files.Store().TendWarm(ctx, options.Log) })
	return t
}

// Close is for a mount that has ended. It stores what was finished in the writable directory.
func (t *Tree) Close() {
	t.stopWarming()
	t.warming.Wait()
	if t.reopening.Wait(); t.dropPins != nil {
		t.dropPins() // resuming may have failed
	}
	t.layer.Close()
}

// Statfs answers for the disk that holds the store, or will.
func (t *Tree) Statfs() (stat syscall.Statfs_t, _ error) {
	dir := t.view.Store().Dir()
	for syscall.Statfs(dir, &stat) != nil && dir != "/" {
		dir = path.Dir(dir)
	}
	stat.Namelen = 255
	return stat, nil
}

// expectWait is for a request that a remote, or the check of a whole file, may
// keep much longer than the disk does. It reports whether this mount has either.
func (t *Tree) expectWait(c *nodefs.Call) bool {
	mayWait := t.ShortReadahead || t.VerifyOnOpen
	if mayWait {
		c.MayWait()
	}
	return mayWait
}

// interruptibly is nodefs.UntilSignal on a mount that may wait, and otherwise saves its cost.
func interruptibly[T any](c *nodefs.Call, t *Tree, work func() (T, error), discard func(T)) (T, error) {
	if !t.expectWait(c) {
		return work()
	}
	return nodefs.UntilSignal(c, nodefs.AsksToEnd, work, discard)
}
