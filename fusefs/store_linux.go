package fusefs

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"

	"tensorfs/fusefs/internal/viewfs"
	"tensorfs/fusefs/mounttable"
	"tensorfs/store/realpath"
	"tensorfs/store/view"
)

// Mount shows tree at dir, and returns once it answers. It creates dir if need
// be, and clears away a mount whose process has died.
func Mount(tree *view.FS, dir string, options Options) (*Server, error) {
	tree = options.withFolders(tree)
	if _, err := tree.Root(); err != nil {
		return nil, err
	}
	if err := CheckFUSE(options); err != nil {
		return nil, err
	}
	store, err := realpath.Of(tree.Store().Dir())
	if err != nil {
		return nil, err
	}
	if options.State == nil { // the daemon is given a real path, of a directory that exists
		if dir, err = realpath.Of(dir); err != nil {
			return nil, err
		}
	}
	open, err := prepareDir(dir, store, options.State == nil)
	if err != nil {
		return nil, err
	}
	device, err := connect(open, options.forFUSE(mounttable.StoreSource(store)))
	_ = open.Close()
	if err != nil {
		return nil, cannotMount(dir, err)
	}
	server, err := serveStore(device, tree, dir, options)
	return finishMounting(server, err, dir, options.ShortReadahead)
}

// Resume is for tensorfs's daemon. It goes on with the Mount that options.State
// has been loaded from, and needs the same options. dir is the mount's real path.
func Resume(tree *view.FS, dir string, options Options) (*Server, error) {
	device, err := options.inheritedDevice()
	if err != nil {
		return nil, err
	}
	return serveStore(device, options.withFolders(tree), dir, options)
}

func (o Options) withFolders(tree *view.FS) *view.FS {
	if o.AllowOther {
		return tree.WithFolders(o.Folders...)
	}
	return tree.WithAllFolders()
}

func serveStore(device int, tree *view.FS, dir string, options Options) (*Server, error) {
	var mounting fuse.MountOptions
	nodes := viewfs.New(tree, viewfs.Options{
		VerifyOnOpen: options.VerifyOnOpen, ShortReadahead: options.ShortReadahead, Log: options.log(), State: options.State,
	}, &mounting)
	return serve(device, nodes, nodes.Close, dir, mounting, options)
}

// prepareDir opens the empty directory whose real path is dir.
func prepareDir(dir, store string, mayCreate bool) (*os.File, error) {
	if err := clearDead(dir); err != nil {
		return nil, err
	}
	if inside, _ := filepath.Rel(dir, store); filepath.IsLocal(inside) {
		return nil, fmt.Errorf("a mount on %s would hide the store: choose another directory", dir)
	}
	if mayCreate {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return nil, err
		}
	}
	open, err := os.OpenFile(dir, syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	if now, _ := os.Readlink(anchorOf(open)); now != dir {
		err = fmt.Errorf("%s has become a link to %s: put the directory back", dir, now)
	} else if names, _ := open.Readdirnames(1); len(names) > 0 {
		err = fmt.Errorf("%s is not empty, and a mount would hide what it holds: choose another directory", dir)
	}
	if err != nil {
		_ = open.Close()
		return nil, err
	}
	return open, nil
}
