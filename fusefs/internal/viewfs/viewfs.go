// Package viewfs answers the kernel's FUSE requests from the virtual tree of package view. It knows no file format.
//
// The kernel may keep a file's pages and attributes for good, because other
// content is another inode. It may keep no name, so each path walk asks the
// store, and a mount shows a change the moment that it is committed.
package viewfs

import (
	"log/slog"
	"sync"

	gofs "github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/store/view"
)

// Options are those of package fusefs that concern the nodes.
type Options struct {
	VerifyOnOpen   bool
	ShortReadahead bool
	Log            *slog.Logger
}

// mount is what all nodes share.
type mount struct {
	Options
	tree  *view.FS
	owner fuse.Owner
	// layer serves the directory at layerPath in place of the tree.
	layer     layer
	layerPath string
	// renamed maps the inode numbers that have left their paths to their layerNodes.
	renamed sync.Map
	// failures maps the fingerprint of a file to the extent of it that could not be read.
	failures sync.Map
}

// New serves tree, and adds to mounting the options that this relies on.
// Call done once the mount has ended: it stores what was finished in the writable directory.
func New(tree *view.FS, options Options, mounting *fuse.MountOptions) (files fuse.RawFileSystem, done func()) {
	// Without it the kernel drops a file's pages when it suspects a change.
	mounting.ExplicitDataCacheControl = true
	mounting.EnableSymlinkCaching = true
	m := &mount{Options: options, tree: tree, owner: *fuse.CurrentOwner()}
	m.layerPath, m.layer = tree.Writable(options.Log)
	nodes := &gofs.Options{RootStableAttr: &gofs.StableAttr{Ino: 1}, MountOptions: *mounting}
	return gofs.NewNodeFS(&dirNode{mount: m}, nodes), m.layer.Close
}
