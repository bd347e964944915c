package fusefs

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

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
	mode := fs.FileMode(0o777)
	if options.State != nil {
		mode = 0o755 // a daemon has no umask
	}
	if dir, err = prepareDir(dir, store, mode); err != nil {
		return nil, err
	}
	device, err := connect(dir, options.forFUSE(mounttable.StoreSource(store)))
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

// prepareDir returns the real path of an empty directory.
func prepareDir(dir, store string, mode fs.FileMode) (string, error) {
	dir, err := realpath.Of(dir)
	if err != nil {
		return "", err
	}
	if err := clearDead(dir); err != nil {
		return "", err
	}
	if inside, _ := filepath.Rel(dir, store); filepath.IsLocal(inside) {
		return "", fmt.Errorf("a mount on %s would hide the store: choose another directory", dir)
	}
	if err := os.MkdirAll(dir, mode); err != nil {
		return "", err
	}
	entries, err := os.ReadDir(dir)
	if len(entries) > 0 {
		return "", fmt.Errorf("%s is not empty, and a mount would hide what it holds: choose another directory", dir)
	}
	return dir, err
}
